//! Matrix products through cuBLASLt. Each product's algorithm is chosen once, when it is compiled.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::{Arc, OnceLock};

use cudarc::cublaslt::sys::cublasLtMatmulDescAttributes_t::{self as OperationKey, *};
use cudarc::cublaslt::sys::cublasLtMatmulPreferenceAttributes_t::{self as PreferenceKey, *};
use cudarc::cublaslt::sys::cublasLtMatrixLayoutAttribute_t::{self as LayoutKey, *};
use cudarc::cublaslt::sys::{
    self, cublasComputeType_t, cublasLtHandle_t as RawHandle, cublasLtMatmulDesc_t as RawOperation,
    cublasLtMatmulPreference_t as RawPreference, cublasLtMatrixLayout_t as RawLayout,
    cublasStatus_t, cudaDataType_t,
};
use hlostream_ir::error::{Result, err};
use hlostream_ir::tensor::ElementType::{self, Bf16, C64, C128, F16, F32, F64};
use parking_lot::Mutex;

use super::driver::{Context, Handle, Owned};
use super::exit;
use super::generate::{ColumnMatrix, Gemm};
use super::gpu::Gpu;
use super::library::{LibraryName, functions};
use super::stream::Stream;

const NAME: LibraryName = LibraryName { title: "cuBLASLt", stem: "cublasLt", windows_suffix: "" };

type In = *const c_void;
type Out = *mut c_void;

functions! {
    struct BlasFunctions {
        fn cublasLtGetVersion() -> usize;
        fn cublasLtCreate(*mut RawHandle) -> cublasStatus_t;
        fn cublasLtMatrixLayoutCreate(*mut RawLayout, cudaDataType_t, u64, u64, i64) -> cublasStatus_t;
        fn cublasLtMatrixLayoutDestroy(RawLayout) -> cublasStatus_t;
        fn cublasLtMatrixLayoutSetAttribute(RawLayout, LayoutKey, In, usize) -> cublasStatus_t;
        fn cublasLtMatmulDescCreate(*mut RawOperation, cublasComputeType_t, cudaDataType_t) -> cublasStatus_t;
        fn cublasLtMatmulDescDestroy(RawOperation) -> cublasStatus_t;
        fn cublasLtMatmulDescSetAttribute(RawOperation, OperationKey, In, usize) -> cublasStatus_t;
        fn cublasLtMatmulPreferenceCreate(*mut RawPreference) -> cublasStatus_t;
        fn cublasLtMatmulPreferenceDestroy(RawPreference) -> cublasStatus_t;
        fn cublasLtMatmulPreferenceSetAttribute(RawPreference, PreferenceKey, In, usize) -> cublasStatus_t;
        fn cublasLtMatmulAlgoGetHeuristic(
            RawHandle, RawOperation, RawLayout, RawLayout, RawLayout, RawLayout, RawPreference,
            c_int, *mut sys::cublasLtMatmulHeuristicResult_t, *mut c_int
        ) -> cublasStatus_t;
        fn cublasLtMatmul(
            RawHandle, RawOperation, In, In, RawLayout, In, RawLayout, In, In, RawLayout, Out, RawLayout,
            *const sys::cublasLtMatmulAlgo_t, Out, usize, sys::cudaStream_t
        ) -> cublasStatus_t;
    }
}

static FUNCTIONS: OnceLock<Result<BlasFunctions>> = OnceLock::new();

fn load(driver_major: i32) -> Result<()> {
    // SAFETY: the functions are as `cublasLt.h` declares them, and the version needs no handle.
    let bind = |library| unsafe {
        let functions = BlasFunctions::bind(library)?;
        let major = (functions.cublasLtGetVersion)() / 10_000;
        Ok((functions, major as i32))
    };
    FUNCTIONS.get_or_init(|| NAME.open(driver_major, bind)).as_ref().map(drop).map_err(Clone::clone)
}

fn loaded() -> &'static BlasFunctions {
    FUNCTIONS.get().and_then(|loaded| loaded.as_ref().ok()).expect("`load` comes before any use")
}

/// What NVIDIA recommends for its largest GPUs. Most algorithms take far less, or none.
const MOST_WORKSPACE_BYTES: u64 = 32 << 20;

type MatrixLayout = Owned<sys::cublasLtMatrixLayoutOpaque_t, cublasStatus_t>;

macro_rules! lt {
    ($call:ident($($argument:expr),* $(,)?)) => {
        match (loaded().$call)($($argument),*) {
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
    // SAFETY: the library writes one handle.
    unsafe { lt!(cublasLtCreate(&mut raw))? };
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
        _ => unreachable!("products of {element} are generated"),
    }
}

fn layout(context: &Arc<Context>, matrix: &ColumnMatrix, batch: usize) -> Result<MatrixLayout> {
    let element = data_type(matrix.element);
    let stride = matrix.column_stride as i64;
    let rows = matrix.rows as u64;
    let columns = matrix.columns as u64;
    // SAFETY: the calls are a pair, and the attributes have their documented types.
    unsafe {
        let create = |to| lt!(cublasLtMatrixLayoutCreate(to, element, rows, columns, stride));
        let layout = context.own(create, |raw| (loaded().cublasLtMatrixLayoutDestroy)(raw))?;
        let count = CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT;
        let offset = CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET;
        set!(cublasLtMatrixLayoutSetAttribute, layout, count, batch as i32)?;
        set!(cublasLtMatrixLayoutSetAttribute, layout, offset, matrix.batch_stride as i64)?;
        Ok(layout)
    }
}

/// A product that is ready to queue on one device.
pub(crate) struct Matmul {
    library: Handle<sys::cublasLtContext>,
    operation: Owned<sys::cublasLtMatmulDescOpaque_t, cublasStatus_t>,
    layouts: [MatrixLayout; 3],
    algorithm: sys::cublasLtMatmulAlgo_t,
    /// One, as a real or a complex number of the precision that is summed in.
    one: [u64; 2],
    pub workspace_bytes: usize,
}

impl Matmul {
    /// `None` if the library has no algorithm for it.
    pub(crate) fn new(
        gpu: &Gpu,
        driver_major: i32,
        gemm: &Gemm,
        tf32: bool,
    ) -> Result<Option<Self>> {
        let context = &gpu.context;
        let [a, b, d] = &gemm.matrices;
        let _bound = context.bind()?;
        load(driver_major)?;
        let library = Handle(library(context)?);
        let scale = if matches!(d.element, F16 | Bf16) { F32 } else { d.element };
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
            let create = |to| lt!(cublasLtMatmulDescCreate(to, compute, data_type(scale)));
            let operation = context.own(create, |raw| (loaded().cublasLtMatmulDescDestroy)(raw))?;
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
            let wishes =
                context.own(create, |raw| (loaded().cublasLtMatmulPreferenceDestroy)(raw))?;
            let workspace = CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES;
            set!(cublasLtMatmulPreferenceSetAttribute, wishes, workspace, MOST_WORKSPACE_BYTES)?;
            if scale != d.element {
                // An algorithm that cuts the sums into parts could otherwise add those in 16 bits.
                let scheme = sys::cublasLtReductionScheme_t::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
                let schemes = CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK;
                set!(cublasLtMatmulPreferenceSetAttribute, wishes, schemes, scheme as u32)?;
            }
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
            let [a, b, d] = layouts.each_ref().map(MatrixLayout::raw);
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
    pub(crate) unsafe fn queue(
        &self,
        gpu: &Gpu,
        addresses: [usize; 4],
        stream: &Stream,
    ) -> Result<()> {
        let [a, b, d, workspace] = addresses.map(ptr::without_provenance_mut::<c_void>);
        let [a_layout, b_layout, d_layout] = self.layouts.each_ref().map(MatrixLayout::raw);
        let zero = [0u64; 2];
        // SAFETY: the matrices are as the layouts describe them, and outlast the product. The scales
        // are read before the call returns.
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
