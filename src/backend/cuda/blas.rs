//! Matrix products through cuBLASLt. Each product's algorithm is chosen once, when it is compiled.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use cudarc::cublaslt::sys::cublasLtMatmulDescAttributes_t::*;
use cudarc::cublaslt::sys::cublasLtMatmulPreferenceAttributes_t::*;
use cudarc::cublaslt::sys::cublasLtMatrixLayoutAttribute_t::*;
use cudarc::cublaslt::sys::{self, cublasComputeType_t, cublasStatus_t, cudaDataType_t};
use parking_lot::Mutex;

use super::driver::{Context, Handle, Owned};
use super::exit;
use super::generate::{Gemm, Matrix};
use super::gpu::Gpu;
use super::stream::Stream;
use crate::error::{Result, ensure, err};
use crate::tensor::ElementType::{self, Bf16, C64, C128, F16, F32, F64};

/// What NVIDIA recommends for its largest GPUs. Most algorithms take far less, or none.
const MOST_WORKSPACE_BYTES: u64 = 32 << 20;

type Layout = Owned<sys::cublasLtMatrixLayoutOpaque_t, cublasStatus_t>;

macro_rules! lt {
    ($call:ident($($argument:expr),* $(,)?)) => {
        match sys::$call($($argument),*) {
            cublasStatus_t::CUBLAS_STATUS_SUCCESS => Ok(()),
            status => Err(err!(Device, "{}: {status:?}", stringify!($call))),
        }
    };
}

/// Sets an attribute to a value of the type that cuBLASLt documents for it.
macro_rules! set {
    ($call:ident, $object:expr, $attribute:expr, $value:expr) => {{
        let value = $value;
        lt!($call($object.raw(), $attribute, ptr::from_ref(&value).cast(), size_of_val(&value)))
    }};
}

/// The handle for a device, whose context must be current. It is kept for the life of the process,
/// because destroying it would wait for the whole device, and spoil other threads' captures.
fn library(context: &Context) -> Result<sys::cublasLtHandle_t> {
    static HANDLES: Mutex<BTreeMap<i32, Handle<sys::cublasLtContext>>> =
        Mutex::new(BTreeMap::new());
    let mut handles = HANDLES.lock();
    if let Some(handle) = handles.get(&context.device) {
        return Ok(handle.0);
    }
    let mut raw = ptr::null_mut();
    // SAFETY: the library is cuBLASLt, which writes one handle.
    unsafe {
        ensure!(
            sys::is_culib_present(),
            Device,
            "cuBLASLt's library, libcublasLt.so.13 or .12, was not found: \
             put its folder in LD_LIBRARY_PATH"
        );
        lt!(cublasLtCreate(&mut raw))?;
    }
    exit::precede_libraries();
    handles.insert(context.device, Handle(raw));
    Ok(raw)
}

fn data_type(element: ElementType) -> cudaDataType_t {
    match element {
        F16 => cudaDataType_t::CUDA_R_16F,
        Bf16 => cudaDataType_t::CUDA_R_16BF,
        F32 => cudaDataType_t::CUDA_R_32F,
        F64 => cudaDataType_t::CUDA_R_64F,
        C64 => cudaDataType_t::CUDA_C_32F,
        C128 => cudaDataType_t::CUDA_C_64F,
        _ => unreachable!("products of {element} are folded"),
    }
}

fn layout(context: &Arc<Context>, matrix: &Matrix, batch: usize) -> Result<Layout> {
    let element = data_type(matrix.element);
    let stride = matrix.column_stride as i64;
    let rows = matrix.rows as u64;
    let columns = matrix.columns as u64;
    // SAFETY: the calls are a pair, and the attributes have their documented types.
    unsafe {
        let create = |to| lt!(cublasLtMatrixLayoutCreate(to, element, rows, columns, stride));
        let layout = context.own(create, sys::cublasLtMatrixLayoutDestroy)?;
        let count = CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT;
        let offset = CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET;
        set!(cublasLtMatrixLayoutSetAttribute, layout, count, batch as i32)?;
        set!(cublasLtMatrixLayoutSetAttribute, layout, offset, matrix.batch_stride as i64)?;
        Ok(layout)
    }
}

/// A product that is ready to queue on one device.
pub(super) struct Matmul {
    library: Handle<sys::cublasLtContext>,
    operation: Owned<sys::cublasLtMatmulDescOpaque_t, cublasStatus_t>,
    layouts: [Layout; 3],
    algorithm: sys::cublasLtMatmulAlgo_t,
    /// One, as a real or a complex number of the result's precision.
    one: [u64; 2],
    pub workspace_bytes: usize,
}

impl Matmul {
    /// `None` if the library has no algorithm for it.
    pub(super) fn new(gpu: &Gpu, gemm: &Gemm, tf32: bool) -> Result<Option<Self>> {
        let context = &gpu.context;
        let [a, b, d] = &gemm.matrices;
        let _bound = context.bind()?;
        let library = Handle(library(context)?);
        // Narrow operands use tensor cores in any case, and accumulate in `f32`.
        let (compute, one) = match (a.element, d.element.real()) {
            (_, F64) => (cublasComputeType_t::CUBLAS_COMPUTE_64F, bytemuck::cast([1f64, 0.0])),
            (operand, _) => {
                let compute = match tf32 && operand == F32 {
                    true => cublasComputeType_t::CUBLAS_COMPUTE_32F_FAST_TF32,
                    false => cublasComputeType_t::CUBLAS_COMPUTE_32F,
                };
                (compute, bytemuck::cast([1f32, 0.0, 0.0, 0.0]))
            }
        };
        let layout = |matrix| layout(context, matrix, gemm.batch);
        let layouts = [layout(a)?, layout(b)?, layout(d)?];
        // SAFETY: each creation is paired with its destruction, the attributes have their
        // documented types, and the search writes one result, for which zeros are valid.
        unsafe {
            let create = |to| lt!(cublasLtMatmulDescCreate(to, compute, data_type(d.element)));
            let operation = context.own(create, sys::cublasLtMatmulDescDestroy)?;
            for (which, matrix) in
                [(CUBLASLT_MATMUL_DESC_TRANSA, a), (CUBLASLT_MATMUL_DESC_TRANSB, b)]
            {
                // `CUBLAS_OP_N` is 0, and `CUBLAS_OP_T` is 1.
                set!(
                    cublasLtMatmulDescSetAttribute,
                    operation,
                    which,
                    i32::from(matrix.transposed)
                )?;
            }
            let create = |to| lt!(cublasLtMatmulPreferenceCreate(to));
            let wishes = context.own(create, sys::cublasLtMatmulPreferenceDestroy)?;
            let workspace = CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES;
            set!(cublasLtMatmulPreferenceSetAttribute, wishes, workspace, MOST_WORKSPACE_BYTES)?;
            for (which, matrix) in [
                (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, a),
                (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, b),
                (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, d),
                (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, d),
            ] {
                set!(
                    cublasLtMatmulPreferenceSetAttribute,
                    wishes,
                    which,
                    matrix.alignment_bytes as u32
                )?;
            }
            let [a, b, d] = layouts.each_ref().map(Layout::raw);
            let mut best: sys::cublasLtMatmulHeuristicResult_t = std::mem::zeroed();
            let what = operation.raw();
            let wishes = wishes.raw();
            let mut found = 0;
            let search = lt!(cublasLtMatmulAlgoGetHeuristic(
                library.0, what, a, b, d, d, wishes, 1, &mut best, &mut found
            ));
            let algorithm = best.algo;
            let workspace_bytes = best.workspaceSize;
            let matmul = Self { library, operation, layouts, algorithm, one, workspace_bytes };
            Ok((search.is_ok() && found > 0).then_some(matmul))
        }
    }

    /// Queues `d = a × b`. The device's context must be current.
    ///
    /// # Safety
    ///
    /// The addresses are of the matrices and of the workspace, aligned as the [`Gemm`] said and to
    /// 256 bytes, and all last until the product has run.
    pub(super) unsafe fn queue(
        &self,
        gpu: &Gpu,
        addresses: [usize; 4],
        stream: &Stream,
    ) -> Result<()> {
        let [a, b, d, workspace] = addresses.map(ptr::without_provenance_mut::<c_void>);
        let [a_layout, b_layout, d_layout] = self.layouts.each_ref().map(Layout::raw);
        let zero = [0u64; 2];
        // SAFETY: the caller's promise. The scales are read before the call returns.
        let outcome = unsafe {
            lt!(cublasLtMatmul(
                self.library.0,
                self.operation.raw(),
                self.one.as_ptr().cast(),
                a,
                a_layout,
                b,
                b_layout,
                zero.as_ptr().cast(),
                d,
                d_layout,
                d,
                d_layout,
                &self.algorithm,
                workspace,
                self.workspace_bytes,
                stream.raw().cast(),
            ))
        };
        // The library hides an earlier fault behind a status of its own.
        outcome.or_else(|error| gpu.collective.is_idle().and(Err(error)))
    }
}
