//! Automatic batching. The numbers are small integers, so any order of summation gives the same.

use futures::future::try_join_all;
use hlostream::ErrorKind::{Callback, Cancelled};
use hlostream::*;

use crate::kernels::endless_reduction;
use crate::programs::ENDLESS;
use crate::support::*;

/// Just enough for the weights to be worth sharing.
const WIDTH: usize = 256;
const MODULUS: usize = 13;
const STOP: &str = "stablehlo.custom_call @stop() {has_side_effect = true} : () -> ()";

/// Each step applies two matrices to the state and emits it. Step `stop` then calls the host.
pub fn decoder() -> String {
    let row = format!("tensor<1x{WIDTH}xf32>");
    let matrix = format!("tensor<{WIDTH}x{WIDTH}xf32>");
    format!(
        r#"func.func @main(%u: {matrix}, %w: {matrix}, %start: {row}, %n: tensor<i32>,
                           %stop: tensor<i32>) -> {row} {{
          %zero = stablehlo.constant dense<0> : tensor<i32>
          %r:2 = stablehlo.while(%i = %zero, %x = %start) : tensor<i32>, {row}
          cond {{
            %more = stablehlo.compare NE, %i, %n : (tensor<i32>, tensor<i32>) -> tensor<i1>
            stablehlo.return %more : tensor<i1>
          }} do {{
            %modulus = stablehlo.constant dense<{MODULUS}.0> : {row}
            %a = stablehlo.dot %x, %u : ({row}, {matrix}) -> {row}
            %b = stablehlo.remainder %a, %modulus : {row}
            %c = stablehlo.dot %b, %w : ({row}, {matrix}) -> {row}
            %y = stablehlo.remainder %c, %modulus : {row}
            stablehlo.custom_call @hlostream.outfeed(%y)
              {{has_side_effect = true, mhlo.backend_config = {{consumer = 0 : i32}}}} : ({row}) -> ()
            %stops = stablehlo.compare EQ, %i, %stop : (tensor<i32>, tensor<i32>) -> tensor<i1>
            "stablehlo.if"(%stops) ({{
              {STOP}
              stablehlo.return
            }}, {{
              stablehlo.return
            }}) : (tensor<i1>) -> ()
            %one = stablehlo.constant dense<1> : tensor<i32>
            %next = stablehlo.add %i, %one : tensor<i32>
            stablehlo.return %next, %y : tensor<i32>, {row}
          }}
          return %r#1 : {row}
        }}"#
    )
}

/// A matrix with three entries in each column, as their rows and values.
#[derive(Clone)]
struct Sparse(Vec<[(usize, usize); 3]>);

impl Sparse {
    fn random(rng: &mut fastrand::Rng) -> Self {
        Self((0..WIDTH).map(|_| [(); 3].map(|()| (rng.usize(..WIDTH), rng.usize(1..5)))).collect())
    }

    fn dense(&self) -> Result<Literal> {
        let mut elements = vec![0.0f32; WIDTH * WIDTH];
        for (column, entries) in self.0.iter().enumerate() {
            for &(row, value) in entries {
                elements[row * WIDTH + column] += value as f32;
            }
        }
        Literal::new([WIDTH, WIDTH], elements)
    }

    fn apply(&self, state: &[f32]) -> Vec<f32> {
        let term = |&(row, value): &(usize, usize)| state[row] as usize * value;
        self.0
            .iter()
            .map(|column| (column.iter().map(term).sum::<usize>() % MODULUS) as f32)
            .collect()
    }
}

#[derive(Clone)]
pub struct Model {
    program: Executable,
    weights: [Sparse; 2],
}

/// An execution, and the state that it should have sent last.
pub struct Decoding {
    pub run: Streaming,
    weights: [Sparse; 2],
    state: Vec<f32>,
}

impl Model {
    pub async fn new(program: &Executable, seed: u64) -> Result<Self> {
        let mut rng = fastrand::Rng::with_seed(seed);
        let device = program.client().default_device();
        let weights = [(); 2].map(|()| Sparse::random(&mut rng));
        let program = program
            .bind_arg(0, device.upload(weights[0].dense()?).await?)?
            .bind_arg(1, device.upload(weights[1].dense()?).await?)?
            .with_function("stop", HostFunction::new(|_| async { Err("told to stop".into()) }));
        Ok(Self { program, weights })
    }

    /// The same weights, for executions of this priority.
    pub fn at(&self, priority: Priority) -> Self {
        let mut options = ExecuteOptions::default();
        options.priority = priority;
        Self { program: self.program.with_options(options), weights: self.weights.clone() }
    }

    fn start(&self, seed: u64, steps: i32, stop: i32) -> Decoding {
        self.try_start(seed, steps, stop).unwrap()
    }

    pub fn try_start(&self, seed: u64, steps: i32, stop: i32) -> Result<Decoding> {
        let mut rng = fastrand::Rng::with_seed(seed);
        let state: Vec<_> = (0..WIDTH).map(|_| rng.usize(..MODULUS) as f32).collect();
        let start = Literal::new([1, WIDTH], state.clone()).unwrap();
        let run = self.program.call().args([start, steps.into(), stop.into()]).stream()?;
        Ok(Decoding { run, weights: self.weights.clone(), state })
    }
}

impl Decoding {
    pub async fn read(&mut self, steps: i32) -> Result<()> {
        for _ in 0..steps {
            let message = self.run.next().await.unwrap()?;
            self.state = self.weights[1].apply(&self.weights[0].apply(&self.state));
            assert_eq!(message.tensors()[0].as_slice::<f32>()?, self.state);
        }
        Ok(())
    }

    pub async fn finish(mut self, steps: i32) -> Result<()> {
        self.read(steps).await?;
        assert!(self.run.next().await.transpose()?.is_none());
        assert_eq!(self.run.await?[0].download().await?.as_slice::<f32>()?, self.state);
        Ok(())
    }
}

/// Puts executions through everything at once, and says how many products were batched.
async fn crowd(settings: &str) -> anyhow::Result<u64> {
    let client = client(&format!("outfeed.subscription_bytes = 4096\n{settings}"));
    let program = compile(&client, decoder()).await?;
    let model = Model::new(&program, 1).await?;
    let other = Model::new(&program, 2).await?;
    let baseline = client.statistics().executions.batched_products;
    model.start(0, 3, -1).finish(3).await?;
    assert_eq!(client.statistics().executions.batched_products, baseline);

    let stalled = model.start(1, 12, -1);
    let mut early = model.start(2, 16, -1);
    early.read(2).await?;
    let mut failing = model.start(3, ENDLESS, 4);
    let mut cancelled = model.start(4, ENDLESS, -1);
    let mut dropped = model.start(5, ENDLESS, -1);
    let joiners =
        (0..6).map(|n| [&model, &model, &other][n % 3].start(n as u64 + 6, 3 + 2 * n as i32, -1));
    let joiners = try_join_all((0..).zip(joiners).map(|(n, joiner)| joiner.finish(3 + 2 * n)));
    let fail = async {
        failing.read(5).await?;
        Ok(fails(failing.read(1).await, Callback, &["told to stop"]))
    };
    let cancel = async {
        cancelled.read(3).await?;
        cancelled.run.cancel();
        Ok(fails(cancelled.read(i32::MAX).await, Cancelled, &[]))
    };
    tokio::try_join!(
        early.finish(14),
        joiners,
        fail,
        cancel,
        async move { dropped.read(4).await }
    )?;
    stalled.finish(12).await?;
    until(|| client.statistics().executions.in_flight == 0).await;
    Ok(client.statistics().executions.batched_products)
}

scenarios! {
    async fn results_stay_right_as_executions_join_leave_stall_fail_and_are_cancelled() {
        for threads in [1, 2] {
            let batched = crowd(&format!("threads = {threads}")).await?;
            assert!(batched > 0 || config("").backend != Platform::Cpu);
        }
    }

    async fn a_member_in_an_endless_kernel_holds_up_no_other() {
        use Priority::{High, Low, Normal};
        let stuck = format!(
            "%four = stablehlo.broadcast_in_dim %stop, dims = [] : (tensor<i32>) -> tensor<4xi32>
             %never = {}
             stablehlo.custom_call @stop(%never) {{has_side_effect = true}} : (tensor<i32>) -> ()",
            endless_reduction("%four", "%i")
        );
        let text = decoder().replace(STOP, &stuck);
        for (threads, slow, fast) in [(1, Low, High), (2, Low, High), (2, Normal, Normal)] {
            let program = compile(&cpu_client(&format!("threads = {threads}")), &*text).await?;
            let model = Model::new(&program, 1).await?;
            let mut stuck = model.at(slow).start(0, ENDLESS, 2);
            stuck.read(2).await?;
            let urgent = model.at(fast);
            try_join_all((1..3).map(|seed| urgent.start(seed, 20, -1).finish(20))).await?;
            stuck.run.cancel();
            fails(stuck.run.await, Cancelled, &[]);
        }
    }

    async fn the_setting_turns_batching_off() {
        assert_eq!(crowd("cpu.batch_products = false").await?, 0);
    }
}
