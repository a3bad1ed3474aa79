//! Weights that are stored in another type than their arguments have.

use hlostream::half::{bf16, f16};
use hlostream::num_complex::Complex32;
use hlostream::{Checkpoint, ElementType, Literal, LoopSink, Program, Shape, TensorFile};

use crate::support::{Outcome, client, echo, fails, results};

const ROWS: usize = 256;
const COLUMNS: usize = 64;

/// Looks up a row of a table, and multiplies it by the same table, as a tied language model does.
const TIED: &str = r#"
func.func @main(%table: tensor<256x64xf32> {jax.buffer_donor = true} loc("p['table']"),
                %token: tensor<1xi32> loc("token")) -> tensor<256xf32> {
  %row = "stablehlo.gather"(%table, %token) {slice_sizes = array<i64: 1, 64>,
      dimension_numbers = #stablehlo.gather<offset_dims = [0], collapsed_slice_dims = [0],
                                            start_index_map = [0], index_vector_dim = 0>}
      : (tensor<256x64xf32>, tensor<1xi32>) -> tensor<64xf32>
  %turned = stablehlo.transpose %table, dims = [1, 0] : (tensor<256x64xf32>) -> tensor<64x256xf32>
  %scores = stablehlo.dot_general %row, %turned, contracting_dims = [0] x [0]
      : (tensor<64xf32>, tensor<64x256xf32>) -> tensor<256xf32>
  return %scores : tensor<256xf32>
}"#;

/// Small integers, which every float type holds, and whose sums are exact in `f32` alone.
fn table<T: hlostream::Element>(convert: fn(f32) -> T) -> Literal {
    let elements = (0..ROWS * COLUMNS).map(|index| convert((index * 7 % 61) as f32));
    Literal::new([ROWS, COLUMNS], elements.collect()).unwrap()
}

#[tokio::test]
async fn narrow_weights_give_the_wide_answer_with_no_wide_copy() -> Outcome {
    let client = client(1);
    let program = client.compile(Program::text(TIED)).await?;
    let expected = results(program.call().args([table(|x| x), vec![3].into()])).await?;
    for narrow in [table(bf16::from_f32), table(f16::from_f32)] {
        let weights = client.default_device().upload(narrow).await?;
        let model = program.bind([("table", &weights)])?;
        assert_eq!(results(model.call().args([vec![3]])).await?, expected);

        let declared = program.parameters().iter().filter_map(|parameter| parameter.shape());
        let compiled = model.specialise(declared).await?;
        assert_eq!(results(compiled.call().args([vec![3]])).await?, expected);
        let memory = compiled.memory_usage()?;
        assert!(memory.argument_bytes + memory.temporary_bytes < 4 * ROWS * COLUMNS, "{memory:?}");
    }
    Ok(())
}

#[tokio::test]
async fn narrow_weights_stay_narrow_inside_a_loop() -> Outcome {
    let client = client(1);
    let sink = LoopSink::new(2).feed_named("token");
    let program = client.compile(Program::text(TIED).sink(sink)).await?;
    let weights = client.default_device().upload(table(bf16::from_f32)).await?;
    let compiled =
        program.bind([("table", &weights)])?.specialise([weights.shape().clone()]).await?;
    let memory = compiled.memory_usage()?;
    assert!(memory.argument_bytes + memory.temporary_bytes < 4 * ROWS * COLUMNS, "{memory:?}");
    Ok(())
}

#[tokio::test]
async fn narrow_weights_bind_to_symbolic_sunk_and_replicated_programs() -> Outcome {
    let client = client(2);
    let weights = client.default_device().upload(vec![bf16::from_f32(1.5); 2]).await?;
    let symbolic = echo(&client, &["w"], "tensor<?xf64>").await?.bind([("w", &weights)])?;
    assert_eq!(results(symbolic.call()).await?, [vec![1.5f64; 2].into()]);

    let double = r#"module attributes {mhlo.num_replicas = 2 : i32} {
      func.func @main(%w: tensor<2xf32> loc("w")) -> tensor<2xf32> {
        %sum = stablehlo.add %w, %w : tensor<2xf32>
        return %sum : tensor<2xf32>
      }
    }"#;
    let sunk = client.compile(Program::text(double).sink(LoopSink::new(3).carry([0], [0]))).await?;
    let outputs = sunk.bind([("w", &weights)])?.call().launch_sharded()?.await?;
    assert_eq!(outputs[0][1].download().await?, vec![12f32; 2].into());
    Ok(())
}

#[tokio::test]
async fn one_argument_binds_narrow_too() -> Outcome {
    let client = client(1);
    let program = echo(&client, &["w"], "tensor<f32>").await?;
    let narrow = Literal::from(f16::MIN_POSITIVE_SUBNORMAL);
    let buffer = client.default_device().upload(narrow.clone()).await?;
    for bound in [program.bind_arg("w", narrow)?, program.bind_arg("w", &buffer)?] {
        assert_eq!(results(bound.call()).await?, [(1.0 / (1 << 24) as f32).into()]);
    }
    Ok(())
}

#[tokio::test]
async fn narrowing_rounds_once_and_only_on_request() -> Outcome {
    let client = client(1);
    let device = client.default_device();
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("wide.npz");
    // By way of `f32`, the first two would become the tie between their neighbours.
    let tie = 1.0 + 1.0 / 256.0;
    let wide = vec![tie + 1e-12, -tie - 1e-12, tie, tie - 1e-12, f64::INFINITY];
    TensorFile::write(&path, [("w", &wide.into())])?;

    let program = echo(&client, &["w"], "tensor<5xbf16>").await?;
    fails(program.load(&device, [&path]).await, &["tensor<5xf64>", "allow narrowing"]);
    let loaded = program.load(&device, [Checkpoint::new(&path).allow_narrowing()]).await?;
    let above = 1.0 + 1.0 / 128.0;
    let nearest = [above, -above, 1.0, 1.0, f32::INFINITY].map(bf16::from_f32);
    assert_eq!(results(loaded.call()).await?, [nearest.to_vec().into()]);
    Ok(())
}

#[tokio::test]
async fn nothing_else_is_converted_unasked() -> Outcome {
    let client = client(1);
    let device = client.default_device();
    let program = echo(&client, &["w"], "tensor<bf16>").await?;
    for wrong in [Literal::from(1f32), f16::ONE.into(), Complex32::ONE.into(), 1u8.into()] {
        fails(
            program.bind([("w", &device.upload(wrong).await?)]),
            &["(w)", "expected tensor<bf16>"],
        );
    }
    Ok(())
}

#[tokio::test]
async fn untyped_bytes_take_the_type_of_their_argument() -> Outcome {
    let client = client(1);
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("weights.npz");
    for (element, bytes) in [
        (ElementType::I4, [0xf8, 0x07, 0xff]),
        (ElementType::U4, [0x08, 0x07, 0x0f]),
        (ElementType::F8E4M3Fn, [0xb8, 0x7e, 0x01]),
    ] {
        let tensor = Literal::from_bytes(Shape::new(element, [3]), &bytes)?;
        TensorFile::write(&path, [("w", &tensor)])?;
        let weights = client.default_device().load(&path).await?;
        let program = echo(&client, &["w"], &tensor.shape().to_string()).await?;
        assert_eq!(results(program.bind(&weights)?.call()).await?, [tensor]);

        fails(echo(&client, &["w"], "tensor<3xui8>").await?.bind(&weights), &["untyped"]);
        let typed = client.default_device().upload(bytes.to_vec()).await?;
        fails(program.bind([("w", &typed)]), &["found tensor<3xui8>"]);
    }
    Ok(())
}

#[tokio::test]
async fn a_transfer_outlives_its_device_handle() -> Outcome {
    let client = client(1);
    let upload = client.default_device().upload(7);
    let share = client.default_device().share(8.into());
    assert_eq!(upload.await?.download().await?, 7.into());
    assert_eq!(share.await?.download().await?, 8.into());
    Ok(())
}
