//! The text and the arguments of one kernel.

use super::{Argument, BLOCK, first_place, scalar};
use crate::compile::plan::{Place, Slot};
use crate::compile::view::{Layout, View};
use crate::tensor::ElementType;

/// Adds a formatted line to a [`Writer`]'s body.
macro_rules! emit {
    ($writer:expr, $($text:tt)+) => {{
        let line = format!($($text)+);
        $writer.line(&line)
    }};
}
pub(super) use emit;

/// In the body, `I` is an unsigned type that can count the kernel's work, `thread` and `block` are
/// CUDA's indices, and `id` is the thread's place in the whole grid.
pub(super) struct Writer {
    blocks: usize,
    is_wide: bool,
    /// Declarations that come before the body.
    head: String,
    body: String,
    arguments: Vec<Argument>,
}

/// A view, as a kernel reaches it.
pub(super) struct Access {
    pointer: String,
    layout: Layout,
}

impl Access {
    /// The element that is `index`th in row-major order.
    pub(super) fn at(&self, index: &str) -> String {
        format!("{}[{}]", self.pointer, position(&self.layout, index))
    }
}

impl Writer {
    /// A kernel of `blocks` whose indices stay near or below `count`.
    pub(super) fn new(blocks: usize, count: usize) -> Self {
        let is_wide = count.max(blocks.saturating_mul(BLOCK)) > i32::MAX as usize;
        Self { blocks, is_wide, head: String::new(), body: String::new(), arguments: Vec::new() }
    }

    /// A kernel with one thread for each `id` below `count`.
    pub(super) fn for_each(count: usize) -> Self {
        let mut writer = Self::new(count.div_ceil(BLOCK), count);
        emit!(writer, "if (id >= {count}) return;");
        writer
    }

    pub(super) fn line(&mut self, line: &str) {
        self.body.extend([line, "\n"]);
    }

    /// Adds an argument, and gives the expression for it.
    pub(super) fn argument(&mut self, argument: Argument) -> String {
        self.arguments.push(argument);
        format!("arguments.at[{}]", self.arguments.len() - 1)
    }

    pub(super) fn pointer(&mut self, place: Place, element: ElementType) -> String {
        self.moved_pointer(place, element, "")
    }

    fn moved_pointer(&mut self, place: Place, element: ElementType, moves: &str) -> String {
        let name = format!("p{}", self.arguments.len());
        let storage = scalar::storage(element);
        let address = self.argument(Argument::Place(place));
        self.head += &format!("{storage}* const {name} = ({storage}*){address}{moves};\n");
        name
    }

    pub(super) fn slots(&mut self, slots: &[Slot]) -> Vec<String> {
        slots.iter().map(|slot| self.pointer(slot.place, slot.shape.element_type())).collect()
    }

    /// A pointer to a view's first element.
    pub(super) fn start(&mut self, view: &View) -> String {
        let mut moves = String::new();
        for shift in &view.shifts {
            let index = format!("*{}", self.pointer(shift.index, shift.element));
            let index = scalar::index(shift.element, &index);
            moves += &format!(" + clamp_index({index}, {}) * {}", shift.most, shift.stride);
        }
        self.moved_pointer(first_place(view), view.element, &moves)
    }

    pub(super) fn view(&mut self, view: &View) -> Access {
        Access { pointer: self.start(view), layout: view.layout.clone() }
    }

    /// The text that follows the kernel's name, the number of blocks, and the arguments.
    pub(super) fn finish(self) -> (String, usize, Vec<Argument>) {
        let Self { blocks, is_wide, head, body, arguments } = self;
        let count = arguments.len();
        let index = if is_wide { "u64" } else { "u32" };
        let text = format!(
            "(const Arguments<{count}> arguments) {{\n\
             typedef {index} I;\n\
             const I thread = threadIdx.x, block = blockIdx.x, id = block * BLOCK + thread;\n\
             {head}{body}}}\n"
        );
        (text, blocks, arguments)
    }
}

/// How far the element that is `index`th in row-major order lies from the layout's start.
pub(super) fn position(layout: &Layout, index: &str) -> String {
    let axes = layout.merged().axes;
    let mut inner = 1;
    let mut terms = Vec::new();
    for (at, axis) in axes.iter().enumerate().rev() {
        if axis.stride != 0 && axis.size > 1 {
            let wrap = if at > 0 { format!(" % {}", axis.size) } else { String::new() };
            terms.push(format!("(i64)(({index}) / {inner}{wrap}) * {}", axis.stride));
        }
        inner *= axis.size;
    }
    if terms.is_empty() { "0".to_owned() } else { terms.join(" + ") }
}

/// The index along `axis` of the element that is `index`th in an array of `dims`.
pub(super) fn coordinate(dims: &[usize], axis: usize, index: &str) -> String {
    let inner: usize = dims[axis + 1..].iter().product();
    format!("(i64)(({index}) / {inner} % {})", dims[axis])
}
