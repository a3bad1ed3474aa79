//! An immutable tensor in host memory.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use half::{bf16, f16};
use num_complex::{Complex32, Complex64};

use super::shared::SharedBytes;
use super::{Element, Shape};
use crate::error::{Result, ensure, err};

const INLINE_WORDS: usize = 2;
const WORD_BYTES: usize = size_of::<u64>();

/// An immutable tensor in host memory, row-major. Clones share the data.
///
/// Two literals are equal when their shapes and bytes are, so a NaN equals itself.
///
/// ```
/// # use hlostream_ir::tensor as hlostream;
/// use hlostream::Literal;
///
/// let matrix = Literal::new([2, 2], vec![1.0f32, 2.0, 3.0, 4.0])?;
/// assert_eq!(matrix.as_slice::<f32>()?[2], 3.0);
/// assert_eq!(format!("{matrix:?}"), "tensor<2x2xf32> [1.0, 2.0, 3.0, 4.0]");
/// assert_eq!(Literal::from(7).scalar::<i32>()?, 7);
/// # Ok::<(), hlostream_ir::error::Error>(())
/// ```
#[derive(Clone)]
pub struct Literal {
    shape: Shape,
    data: LiteralBytes,
}

/// Always aligned for the element type.
#[derive(Clone)]
enum LiteralBytes {
    /// Scalars and short messages need no allocation.
    Inline([u64; INLINE_WORDS]),
    /// At least as long as the shape needs.
    Shared(SharedBytes),
}

struct OwnedElements<T>(Vec<T>);

impl<T: Element> AsRef<[u8]> for OwnedElements<T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

impl Literal {
    /// A tensor of these dimensions that takes over `elements` without copying.
    ///
    /// Fails if the dimensions call for another number of elements.
    pub fn new<T: Element>(dims: impl AsRef<[usize]>, elements: Vec<T>) -> Result<Self> {
        let shape = Shape::new(T::TYPE, dims);
        Self::from_owner(shape, Arc::new(OwnedElements(elements)))
    }

    /// A tensor with a copy of `bytes`, which hold its elements in the machine's byte order.
    ///
    /// Fails if the shape calls for another number of bytes.
    pub fn from_bytes(shape: Shape, bytes: &[u8]) -> Result<Self> {
        check_length(&shape, bytes.len())?;
        Self::build(shape, |data| {
            data.copy_from_slice(bytes);
            Ok(())
        })
    }

    /// A tensor whose bytes start as zeros and are then set by `fill`. Lack of memory is an error.
    #[doc(hidden)]
    pub fn build(shape: Shape, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<Self> {
        shape.check_size()?;
        let bytes = shape.size_bytes();
        if bytes <= INLINE_WORDS * WORD_BYTES {
            let mut words = [0; INLINE_WORDS];
            fill(&mut bytemuck::cast_slice_mut(&mut words)[..bytes])?;
            return Ok(Self { shape, data: LiteralBytes::Inline(words) });
        }
        let mut words = bytemuck::allocation::try_zeroed_vec::<u64>(bytes.div_ceil(WORD_BYTES))
            .map_err(|()| err!(OutOfMemory, "no host memory for {shape} ({bytes} bytes)"))?;
        fill(&mut bytemuck::cast_slice_mut(&mut words)[..bytes])?;
        Ok(Self {
            shape,
            data: LiteralBytes::Shared(SharedBytes::new(Arc::new(OwnedElements(words)))),
        })
    }

    /// A tensor that reads the bytes of `owner`, which must never change.
    #[doc(hidden)]
    pub fn from_owner(shape: Shape, owner: Arc<dyn AsRef<[u8]> + Send + Sync>) -> Result<Self> {
        let owner = SharedBytes::new(owner);
        let bytes = owner.get();
        check_length(&shape, bytes.len())?;
        let alignment = shape.element_type().real().size_bytes();
        if bytes.is_empty() || !bytes.as_ptr().addr().is_multiple_of(alignment) {
            return Self::from_bytes(shape, bytes);
        }
        Ok(Self { shape, data: LiteralBytes::Shared(owner) })
    }

    /// The element type and dimensions.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// The elements' bytes, row-major, in the machine's byte order.
    pub fn as_bytes(&self) -> &[u8] {
        let all = match &self.data {
            LiteralBytes::Inline(words) => bytemuck::cast_slice(words),
            LiteralBytes::Shared(owner) => owner.get(),
        };
        &all[..self.shape.size_bytes()]
    }

    /// The elements, row-major. Fails if they are not of type `T`.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        let shape = &self.shape;
        ensure!(
            shape.element_type() == T::TYPE,
            InvalidArgument,
            "expected elements of {}, found {shape}",
            T::TYPE
        );
        bytemuck::checked::try_cast_slice(self.as_bytes())
            .map_err(|_| err!(InvalidData, "{shape} holds a byte that is neither 0 nor 1"))
    }

    /// The only element. Fails if there is not exactly one, of type `T`.
    pub fn scalar<T: Element>(&self) -> Result<T> {
        match self.as_slice()? {
            [only] => Ok(*only),
            _ => Err(err!(InvalidArgument, "expected one element, found {}", self.shape)),
        }
    }

    /// The same elements with other dimensions. Fails if their number would change.
    pub fn reshape(&self, dims: impl AsRef<[usize]>) -> Result<Self> {
        let shape = self.shape.with_dims(dims);
        check_length(&shape, self.shape.size_bytes())?;
        Ok(Self { shape, data: self.data.clone() })
    }
}

fn check_length(shape: &Shape, bytes: usize) -> Result<()> {
    shape.check_size()?;
    ensure!(
        shape.size_bytes() == bytes,
        InvalidArgument,
        "{shape} has {} elements ({} bytes), but {bytes} bytes were given",
        shape.element_count(),
        shape.size_bytes()
    );
    Ok(())
}

impl<T: Element> From<T> for Literal {
    fn from(value: T) -> Self {
        let mut words = [0; INLINE_WORDS];
        bytemuck::cast_slice_mut(&mut words)[..size_of::<T>()]
            .copy_from_slice(bytemuck::bytes_of(&value));
        Self { shape: Shape::scalar(T::TYPE), data: LiteralBytes::Inline(words) }
    }
}

impl<T: Element> From<Vec<T>> for Literal {
    fn from(elements: Vec<T>) -> Self {
        let shape = Shape::new(T::TYPE, [elements.len()]);
        Self {
            shape,
            data: LiteralBytes::Shared(SharedBytes::new(Arc::new(OwnedElements(elements)))),
        }
    }
}

impl PartialEq for Literal {
    fn eq(&self, other: &Self) -> bool {
        self.shape == other.shape && self.as_bytes() == other.as_bytes()
    }
}

impl Eq for Literal {}

impl Hash for Literal {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.shape.hash(state);
        self.as_bytes().hash(state);
    }
}

/// Writes the shape and the first elements, or the first bytes for a type that Rust lacks.
impl fmt::Debug for Literal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 16;
        macro_rules! write_as {
            ($($rust:ty),+) => {$(
                if <$rust>::TYPE == self.shape.element_type()
                    && let Ok(elements) = self.as_slice::<$rust>()
                {
                    let (shown, rest) = elements.split_at(elements.len().min(SHOWN));
                    let more = if rest.is_empty() { "" } else { " ..." };
                    return write!(f, "{} {shown:?}{more}", self.shape);
                }
            )+};
        }
        write_as!(bool, i8, i16, i32, i64, u8, u16, u32, u64);
        write_as!(f16, bf16, f32, f64, Complex32, Complex64);
        let bytes = self.as_bytes();
        write!(f, "{} {:02x?}", self.shape, &bytes[..bytes.len().min(SHOWN)])
    }
}
