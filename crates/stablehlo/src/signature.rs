//! What an entry function's signature says: its names and shapes, and its donations.

use hlostream_ir::Graph;
use hlostream_ir::error::{Result, ensure};
use hlostream_ir::front_end::Declared;
use hlostream_ir::tensor::Shape;

use super::syntax::{DeclaredParameter, Function, LocationName, Syntax};
use super::types::{Pattern, SYMBOLIC};

/// An export with tokens or symbolic shapes names only the arguments of this inner function.
const JAX_WRAPPED_MAIN: &str = "_wrapped_jax_export_main";

fn own_name<'s>(syntax: &'s Syntax, parameter: &'s DeclaredParameter) -> Option<&'s str> {
    let label = match &parameter.label {
        Some(LocationName::Name(name)) => Some(name),
        Some(LocationName::Alias(alias)) => syntax.labels.get(alias),
        None => None,
    };
    label.or_else(|| parameter.attributes.get("jax.arg_info")?.as_text()).map(|name| name.as_str())
}

pub(crate) fn names<'s>(syntax: &'s Syntax, function: &'s Function) -> Vec<Option<&'s str>> {
    let mut names: Vec<_> = function.body.parameters.iter().map(|p| own_name(syntax, p)).collect();
    let Some(wrapped) = syntax.functions.get(JAX_WRAPPED_MAIN) else { return names };
    for call in &function.body.operations {
        if call.callee().is_some_and(|name| name == JAX_WRAPPED_MAIN) {
            for (&slot, parameter) in call.operands.iter().zip(&wrapped.body.parameters) {
                if let Some(name @ None) = names.get_mut(slot) {
                    *name = own_name(syntax, parameter);
                }
            }
        }
    }
    names
}

pub(crate) fn arguments(syntax: &Syntax, function: &Function) -> Vec<Declared> {
    let mut arguments = Vec::new();
    for (parameter, name) in function.body.parameters.iter().zip(names(syntax, function)) {
        let tensors = parameter.declared.tensors();
        arguments.extend(tensors.iter().map(|shape| Declared {
            name: name.filter(|_| tensors.len() == 1).map(str::to_owned),
            element: shape.element_type(),
            dims: shape.dims().iter().map(|&size| (size != SYMBOLIC).then_some(size)).collect(),
            leaf: parameter.leaf,
        }));
    }
    arguments
}

/// The name of each result. Tokens are left out, and tuples are flattened.
pub(crate) fn result_names(function: &Function) -> Vec<Option<String>> {
    let mut names = Vec::new();
    for (index, result) in function.results.iter().enumerate() {
        let count = result.tensors().len();
        let name = function.result_names.get(index).and_then(Option::as_deref);
        names.resize(names.len() + count, name.filter(|_| count == 1).map(str::to_owned));
    }
    names
}

pub(crate) fn check_arguments(
    function: &Function,
    names: &[Option<String>],
    found: &[Shape],
) -> Result<()> {
    let expected = names.len();
    let given = found.len();
    ensure!(expected == given, InvalidArgument, "expected {expected} arguments, found {given}");
    let declared =
        function.body.parameters.iter().flat_map(|parameter| parameter.declared.tensors());
    for (index, (declared, found)) in declared.map(Pattern).zip(found).enumerate() {
        found.check_size()?;
        ensure!(
            declared.matches(found),
            InvalidArgument,
            "argument {index}{}: expected {declared}, found {found}",
            names[index].as_ref().map_or_else(String::new, |name| format!(" ({name})"))
        );
    }
    Ok(())
}

/// Pairs each donated parameter with the result that it names, or else with a free one of its size.
pub(crate) fn aliases(function: &Function, graph: &Graph) -> Vec<(usize, usize)> {
    let main = graph.main();
    let size = |value| graph.shape(value).size_bytes();
    // Where each declared result begins among the flattened ones.
    let firsts: Vec<_> = function
        .results
        .iter()
        .scan(0, |next, result| Some(std::mem::replace(next, *next + result.tensors().len())))
        .collect();

    let mut named = Vec::new();
    let mut donors = Vec::new();
    let tensors = function
        .body
        .parameters
        .iter()
        .flat_map(|p| p.declared.tensors().into_iter().map(move |_| p));
    for (index, DeclaredParameter { attributes, .. }) in tensors.enumerate() {
        if attributes.get("tf.aliasing_output").is_some() {
            let result = attributes.index("tf.aliasing_output").ok().and_then(|i| firsts.get(i));
            named.extend(result.filter(|&&i| i < main.results.len()).map(|&i| (index, i..i + 1)));
        } else if attributes.flag("jax.buffer_donor").unwrap_or(false) {
            donors.push((index, 0..main.results.len()));
        }
    }

    let mut taken = vec![false; main.results.len()];
    let pair = |(parameter, mut candidates): (usize, std::ops::Range<usize>)| {
        let wanted = size(main.parameters[parameter]);
        let result = candidates.find(|&i| !taken[i] && size(main.results[i]) == wanted)?;
        taken[result] = true;
        Some((parameter, result))
    };
    named.into_iter().chain(donors).filter_map(pair).collect()
}
