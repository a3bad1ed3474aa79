//! Programs that fail with a message of their own, and programs that draw random numbers.

use hlostream::builder::Builder;
use hlostream::{ElementType, ErrorKind, Literal, Program};

use crate::support::client;

const IN_RANGE: &str = r#"
func.func @main(%id: tensor<i32>) -> tensor<i32> {
  %size = stablehlo.constant dense<10> : tensor<i32>
  %fits = stablehlo.compare LT, %id, %size : (tensor<i32>, tensor<i32>) -> tensor<i1>
  stablehlo.custom_call @hlostream.require(%fits, %id, %size) {
    has_side_effect = true, mhlo.backend_config = {message = "id {} is not below {}"}
  } : (tensor<i1>, tensor<i32>, tensor<i32>) -> ()
  return %id : tensor<i32>
}"#;

scenarios! {
    async fn a_requirement_fails_only_the_run_that_breaks_it() {
        let program = client("").compile(Program::text(IN_RANGE)).await?;
        let error = program.call().args([12]).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::CheckFailed);
        assert!(error.to_string().ends_with("id 12 is not below 10"), "{error}");

        let outputs = program.call().args([9]).await?;
        assert_eq!(outputs[0].download().await?.scalar::<i32>()?, 9);
    }

    async fn a_requirement_ends_an_endless_loop() {
        let builder = Builder::new("doubling");
        let start = builder.parameter("x", ElementType::I32, [2]);
        let [last] = builder.while_loop(
            [start],
            |_| builder.constant(true),
            |[x]| {
                builder.require(&x.lt(100), "{} is too large", &[&x]);
                [x * 2]
            },
        );
        let program = client("").compile(builder.build(&last)?).await?;
        let error = program.call().arg("x", Literal::new([2], vec![1, 3])?).await.unwrap_err();
        assert!(error.to_string().ends_with("[64, 192] is too large"), "{error}");
    }

    async fn rng_draws_other_numbers_in_each_execution() {
        const DRAW: &str = "
        func.func @main() -> tensor<4xf64> {
          %zero = stablehlo.constant dense<0.0> : tensor<f64>
          %one = stablehlo.constant dense<1.0> : tensor<f64>
          %dims = stablehlo.constant dense<4> : tensor<1xi64>
          %r = stablehlo.rng %zero, %one, %dims, distribution = UNIFORM
            : (tensor<f64>, tensor<f64>, tensor<1xi64>) -> tensor<4xf64>
          return %r : tensor<4xf64>
        }";
        let program = client("").compile(Program::text(DRAW)).await?;
        let draw = async || program.call().await?[0].download().await;
        assert_ne!(draw().await?, draw().await?);
    }
}
