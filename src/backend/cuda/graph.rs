//! CUDA graphs, made by capturing what would otherwise be queued.

use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys;

use super::driver::{Context, Owned, cu};
use super::stream::Stream;
use crate::error::{Result, ensure};

type Template = Owned<sys::CUgraph_st>;

/// A graph that can be launched.
pub(super) struct Graph {
    executable: Owned<sys::CUgraphExec_st>,
    /// A loop's handle belongs to the template, which is therefore kept.
    _template: Template,
}

fn template(context: &Arc<Context>) -> Result<Template> {
    // SAFETY: the calls are a pair.
    unsafe { context.own(|to| cu!(context, cuGraphCreate(to, 0)), sys::cuGraphDestroy) }
}

/// Adds to `graph` what `queue` puts on a stream. The stream is private, so other threads go on
/// launching meanwhile.
///
/// # Safety
///
/// `graph` is alive, and no other thread uses it.
unsafe fn capture(
    context: &Arc<Context>,
    graph: sys::CUgraph,
    queue: impl FnOnce(&Stream) -> Result<()>,
) -> Result<()> {
    let stream = Stream::new(context)?;
    let raw = stream.raw();
    let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
    // SAFETY: the caller's promise. The capture ends on this thread, whether or not `queue` fails.
    unsafe {
        cu!(context, cuStreamBeginCaptureToGraph(raw, graph, ptr::null(), ptr::null(), 0, mode))?;
        let queued = queue(&stream);
        queued.and(cu!(context, cuStreamEndCapture(raw, &mut ptr::null_mut())))
    }
}

/// Fills a new template. A capture that fails may have destroyed its graph, so that is leaked.
fn build(
    context: &Arc<Context>,
    fill: impl FnOnce(sys::CUgraph) -> Result<()>,
) -> Result<Template> {
    let template = template(context)?;
    match fill(template.raw()) {
        Ok(()) => Ok(template),
        Err(error) => {
            template.leak();
            Err(error)
        }
    }
}

impl Graph {
    fn instantiate(template: Template) -> Result<Self> {
        let context = &template.context;
        let raw = template.raw();
        // SAFETY: the template is alive, and the calls are a pair.
        let executable = unsafe {
            let create = |to| cu!(context, cuGraphInstantiateWithFlags(to, raw, 0));
            context.own(create, sys::cuGraphExecDestroy)?
        };
        Ok(Self { executable, _template: template })
    }

    /// A graph of what `queue` puts on a stream. The context must be current.
    pub(super) fn straight(
        context: &Arc<Context>,
        queue: impl FnOnce(&Stream) -> Result<()>,
    ) -> Result<Self> {
        // SAFETY: the graph is new.
        Self::instantiate(build(context, |graph| unsafe { capture(context, graph, queue) })?)
    }

    /// A graph of `enter`, which is one kernel, and then of `turn` for as long as the loop's handle
    /// is set. Both are given the handle. The context must be current.
    pub(super) fn repeating(
        context: &Arc<Context>,
        enter: impl FnOnce(u64, &Stream) -> Result<()>,
        turn: impl FnOnce(u64, &Stream) -> Result<()>,
    ) -> Result<Self> {
        // SAFETY: the graph is new. The node's parameters are zeros but for the fields set here, as
        // the driver requires, and it fills in a list of one body, which the graph owns.
        let fill = |graph| unsafe {
            let mut handle = 0;
            let mut first = ptr::null_mut();
            let mut count = 1;
            cu!(context, cuGraphConditionalHandleCreate(&mut handle, graph, context.raw(), 0, 0))?;
            capture(context, graph, |stream| enter(handle, stream))?;
            cu!(context, cuGraphGetNodes(graph, &mut first, &mut count))?;
            ensure!(count == 1, Internal, "a loop begins with {count} nodes");

            let mut parameters: sys::CUgraphNodeParams = std::mem::zeroed();
            parameters.type_ = sys::CUgraphNodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL;
            parameters.__bindgen_anon_1.conditional = sys::CUDA_CONDITIONAL_NODE_PARAMS {
                handle,
                type_: sys::CUgraphConditionalNodeType::CU_GRAPH_COND_TYPE_WHILE,
                size: 1,
                phGraph_out: ptr::null_mut(),
                ctx: context.raw(),
            };
            let mut node = ptr::null_mut();
            cu!(
                context,
                cuGraphAddNode_v2(&mut node, graph, &first, ptr::null(), 1, &mut parameters)
            )?;
            let body = *parameters.__bindgen_anon_1.conditional.phGraph_out;
            capture(context, body, |stream| turn(handle, stream))
        };
        Self::instantiate(build(context, fill)?)
    }

    /// Queues the graph. Its context must be current.
    ///
    /// # Safety
    ///
    /// The kernels and memory that were captured last until it has run.
    pub(super) unsafe fn launch(&mut self, stream: &Stream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { cu!(stream.context, cuGraphLaunch(self.executable.raw(), stream.raw())) }
    }
}
