//! Programs of one large kernel each, for the tests of what must not depend on a kernel's size.

use hlostream::*;

use crate::programs::outfeed;
use crate::support::*;

/// One op on `%x`, which is all zeros.
pub struct Kernel {
    pub name: &'static str,
    operand: Shape,
    result: Shape,
    op: String,
    returned: &'static str,
}

impl Kernel {
    /// `op` has `X` and `Y` for the types of its operand and result.
    fn new(name: &'static str, operand: Shape, result: Shape, op: &str) -> Self {
        let op = op.replace("(X", &format!("({operand}")).replace(" X", &format!(" {operand}"));
        let op = op.replace(" Y", &format!(" {result}"));
        Self { name, operand, result, op, returned: "%y" }
    }

    pub fn product(element: ElementType, side: usize) -> Self {
        let square = Shape::new(element, [side, side]);
        Self::new("product", square.clone(), square, "stablehlo.dot %x, %x : (X, X) -> Y")
    }

    pub fn products(count: usize, side: usize) -> Self {
        let shape = Shape::new(ElementType::F32, [count, side, side]);
        let op = "stablehlo.dot_general %x, %x, batching_dims = [0] x [0],
                    contracting_dims = [2] x [1] : (X, X) -> Y";
        Self::new("batch of products", shape.clone(), shape, op)
    }

    /// Of `channels` images with as many channels, each 16 by 16, with themselves.
    pub fn convolution(channels: usize) -> Self {
        let op = "stablehlo.convolution(%x, %x)
                    dim_numbers = [b, 0, 1, f]x[o, 0, 1, i]->[b, 0, 1, f],
                    window = {pad = [[7, 8], [7, 8]]}
                    {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (X, X) -> Y";
        let shape = Shape::new(ElementType::F32, [channels, 16, 16, channels]);
        Self::new("convolution", shape.clone(), shape, op)
    }

    pub fn sort(length: usize) -> Self {
        let op = r#""stablehlo.sort"(%x) ({
            ^bb0(%a: tensor<f32>, %b: tensor<f32>):
              %less = stablehlo.compare LT, %a, %b, TOTALORDER
                : (tensor<f32>, tensor<f32>) -> tensor<i1>
              stablehlo.return %less : tensor<i1>
            }) {dimension = 0 : i64} : (X) -> Y"#;
        let shape = Shape::new(ElementType::F32, [length]);
        Self::new("sort", shape.clone(), shape, op)
    }

    /// From complex to real, which needs a copy of the operand as scratch space.
    pub fn fft(lines: usize, length: usize) -> Self {
        let operand = Shape::new(ElementType::C64, [lines, length / 2 + 1]);
        let op = format!("stablehlo.fft %x, type = IRFFT, length = [{length}] : (X) -> Y");
        Self::new("FFT", operand, Shape::new(ElementType::F32, [lines, length]), &op)
    }

    /// One total of so many terms, with a body that no threads can share.
    pub fn ordered_reduction(length: u64) -> Self {
        let op = format!(
            r#""stablehlo.broadcast_in_dim"(%x) {{broadcast_dimensions = array<i64>}}
                : (X) -> tensor<{length}xi32>
            %total = "stablehlo.reduce"(%y, %i) ({{
            ^bb0(%a: tensor<i32>, %b: tensor<i32>):
              %square = stablehlo.multiply %a, %a : tensor<i32>
              %next = stablehlo.subtract %square, %b : tensor<i32>
              stablehlo.return %next : tensor<i32>
            }}) {{dimensions = array<i64: 0>}} : (tensor<{length}xi32>, tensor<i32>) -> Y"#
        );
        let shape = Shape::scalar(ElementType::I32);
        Self { returned: "%total", ..Self::new("ordered reduction", shape.clone(), shape, &op) }
    }

    /// A reduction whose body never ends.
    pub fn endless_reduction() -> Self {
        let operand = Shape::new(ElementType::I32, [4]);
        let op = endless_reduction("%x", "%i");
        Self::new("endless reduction", operand, Shape::scalar(ElementType::I32), &op)
    }

    /// The same for each of so many rows, which takes far more memory to read than to write.
    pub fn endless_rows(rows: usize) -> Self {
        let op = endless_reduction("%x", "%i")
            .replace("i64: 0", "i64: 1")
            .replace("(tensor<4xi32>, tensor<i32>) -> tensor<i32>", "(X, tensor<i32>) -> Y");
        let [operand, result] = [&[rows, 4][..], &[rows]].map(|d| Shape::new(ElementType::I32, d));
        Self::new("endless reductions", operand, result, &op)
    }

    /// The program, with its operand bound. It sends one message just before the kernel starts.
    pub async fn load(&self, client: &Client) -> Result<Executable> {
        let Self { operand, result, op, returned, .. } = self;
        let text = format!(
            "func.func @main(%x: {operand}) -> {result} {{
               %i = stablehlo.constant dense<0> : tensor<i32>
               {}
               %y = {op}
               return {returned} : {result}
             }}",
            outfeed(0, 1)
        );
        let zeros = Literal::from_bytes(operand.clone(), &vec![0; operand.size_bytes()])?;
        compile(client, text).await?.bind_arg(0, client.default_device().share(zeros).await?)
    }
}

/// An op that reduces four integers with a body that loops while they are equal.
pub fn endless_reduction(operand: &str, initial: &str) -> String {
    format!(
        r#""stablehlo.reduce"({operand}, {initial}) ({{
           ^bb0(%left: tensor<i32>, %right: tensor<i32>):
             %loop:2 = stablehlo.while(%p = %left, %q = %right) : tensor<i32>, tensor<i32>
             cond {{
               %same = stablehlo.compare EQ, %p, %q : (tensor<i32>, tensor<i32>) -> tensor<i1>
               stablehlo.return %same : tensor<i1>
             }} do {{
               stablehlo.return %q, %p : tensor<i32>, tensor<i32>
             }}
             stablehlo.return %loop#0 : tensor<i32>
           }}) {{dimensions = array<i64: 0>}} : (tensor<4xi32>, tensor<i32>) -> tensor<i32>"#
    )
}

/// Launches a loaded [`Kernel`], and waits until it is under way.
pub async fn begin(program: &Executable, priority: Priority) -> Result<Streaming> {
    let mut run = program.call().priority(priority).stream()?;
    run.next().await.transpose()?;
    tokio::time::sleep(std::time::Duration::from_millis(5)).await;
    Ok(run)
}
