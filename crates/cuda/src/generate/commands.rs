//! What the host tells a device to do.

use hlostream_compile::plan::Place;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KernelArgument {
    Place(Place),
    Number(u64),
}

#[derive(Clone, Debug)]
pub(crate) struct KernelLaunch {
    /// The kernel `k{kernel}` of the source.
    pub kernel: usize,
    pub blocks: usize,
    pub arguments: Vec<KernelArgument>,
}

#[derive(Debug)]
pub(crate) enum DeviceCommand {
    Launch(KernelLaunch),
    /// The product with this index, on the places of its three matrices.
    Gemm(usize, [Place; 3]),
}
