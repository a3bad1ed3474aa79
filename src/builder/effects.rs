//! Operations that meet the host. They happen in the order in which they are written.

use std::borrow::Borrow;

use super::tree::tensors;
use super::value::ValueKind;
use super::{Builder, Tree, Value};
use crate::channel::HostFunction;
use crate::error::Result;
use crate::ir::{HostTarget, Op, ValueIds};
use crate::runtime::OutfeedReceiver;
use crate::tensor::Shape;

/// Effects.
impl Builder {
    /// A first token, for [`OutfeedReceiver::add_outfeed`]. Effects keep their order without one.
    pub fn token(&self) -> Value {
        Value::new(self, ValueKind::Token)
    }

    /// Sends the tensors of `values` to `consumer`, as one message.
    #[track_caller]
    pub fn outfeed(&self, consumer: u32, values: &impl Tree) {
        self.ops(Op::Outfeed { consumer }, &tensors(values), 0);
    }

    /// Fails the execution with `message` unless `condition` is true everywhere. Each `{}` in the
    /// message stands for the next tensor of `values`.
    #[track_caller]
    pub fn require(&self, condition: &Value, message: &str, values: &[&Value]) {
        let values: Vec<Value> = values.iter().copied().cloned().collect();
        self.tensors(0, |draft| {
            let condition = draft.ids(std::slice::from_ref(condition))?[0];
            draft.graph.require(condition, message, &draft.ids(&values)?)?;
            Ok(ValueIds::new())
        });
    }

    /// Waits for the next item of the execution's [`Infeed`](crate::Infeed), which has these shapes.
    #[track_caller]
    pub fn infeed(&self, shapes: &[Shape]) -> Vec<Value> {
        self.ops(Op::Infeed { shapes: shapes.to_vec() }, &[], shapes.len())
    }

    /// Calls `function` with the tensors of `operands`, for results of these shapes. The program
    /// takes the function along, so nothing needs binding.
    #[track_caller]
    pub fn callback(
        &self,
        function: HostFunction,
        operands: &impl Tree,
        shapes: &[Shape],
    ) -> Vec<Value> {
        self.call_function("callback", &function, &tensors(operands), shapes)
    }

    /// Calls whatever is [bound](crate::Executable::with_function) to `target` at launch, with the
    /// tensors of `operands`, for results of these shapes.
    #[track_caller]
    pub fn custom_call(&self, target: &str, operands: &impl Tree, shapes: &[Shape]) -> Vec<Value> {
        let call = Op::HostCall {
            target: HostTarget::Custom(target.into()).into(),
            shapes: shapes.into(),
        };
        self.ops(call, &tensors(operands), shapes.len())
    }

    /// Each call has a target of its own, numbered so that equal programs have equal fingerprints.
    #[track_caller]
    pub(super) fn call_function(
        &self,
        name: &str,
        function: &HostFunction,
        operands: &[Value],
        shapes: &[Shape],
    ) -> Vec<Value> {
        self.tensors(shapes.len(), |draft| {
            let target =
                HostTarget::Custom(format!("{name}#{}", draft.host.functions.len()).into());
            draft.host.functions.insert(target.clone(), function.clone());
            let call = Op::HostCall { target: target.into(), shapes: shapes.into() };
            draft.graph.push(call, &draft.ids(operands)?, Vec::new())
        })
    }
}

impl OutfeedReceiver {
    /// Adds to `builder` an outfeed of `arrays` for `consumer`, after `token`, and returns the next
    /// token. It [registers](Self::register) their shapes under that consumer id.
    ///
    /// Fails if the id is registered with other shapes, showing both; the builder is then as it
    /// was. It also fails with the builder's first mistake.
    ///
    /// ```
    /// use hlostream::{Client, Config, builder::Builder};
    ///
    /// let client = Client::new(Config::default())?;
    /// let builder = Builder::new("greet");
    /// let token = client.receiver().add_outfeed(&builder, builder.token(), 7, &builder.constant(1))?;
    /// assert!(client.receiver().add_outfeed(&builder, token, 7, &builder.constant(true)).is_err());
    /// # Ok::<(), hlostream::Error>(())
    /// ```
    #[track_caller]
    pub fn add_outfeed(
        &self,
        builder: &Builder,
        token: impl Borrow<Value>,
        consumer: u32,
        arrays: &impl Tree,
    ) -> Result<Value> {
        let arrays = tensors(arrays);
        let shapes = builder.edit(|draft| {
            token.borrow().check_token()?;
            Ok(draft.graph.graph().shapes(&draft.ids(&arrays)?))
        })?;
        let place = std::panic::Location::caller();
        self.register(consumer, &shapes).map_err(|error| error.at(place))?;
        builder.outfeed(consumer, &arrays);
        Ok(builder.token())
    }
}
