//! Which keys of a tensor file bind to which argument of a program.

use crate::tensor::path::TreePath;

/// The distinct keys that always bind to argument `index`, whose recorded name is `name`.
///
/// They are `argN`, `arr_N`, the whole name, and the keys inside its brackets joined with dots.
/// A name with attributes, like `model.layers[0].weight`, also gives `layers.0.weight`.
pub fn argument_keys(index: usize, name: Option<&str>) -> Vec<String> {
    let mut keys = vec![format!("arg{index}"), format!("arr_{index}")];
    let Some(name) = name else { return keys };
    let steps = if name.contains('[') { TreePath::of(name).steps } else { Vec::new() };
    let bracketed: Vec<_> = steps.iter().filter(|step| step.bracketed).map(|s| s.key).collect();
    let all: Vec<_> = steps.iter().map(|step| step.key).collect();
    for key in [name.to_owned(), bracketed.join("."), all.join(".")] {
        if !key.is_empty() && !keys.contains(&key) {
            keys.push(key);
        }
    }
    keys
}
