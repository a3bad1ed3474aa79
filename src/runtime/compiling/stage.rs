//! The stages of a compile.

/// A stage of a compile, and the key of its result in a [`Compilation`](crate::Compilation).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Stage {
    /// Reading and hashing the input. Its result is the fingerprint.
    Input,
    /// Parsing. Its result is the declared arguments.
    Parse,
    /// Inferring and verifying shapes, and lowering to the core ops. Its result is StableHLO.
    Graph,
    /// Wrapping the graph in a loop, for a program with a [sink](crate::Program::sink). The loop
    /// takes the step's place as the result of [`Graph`](Self::Graph), and is this stage's too.
    Sink,
    /// The portable passes. Their result is StableHLO.
    OptimisedGraph,
    /// What each device runs: the optimised graph, on [shards](crate::Program::keep_shards) where
    /// it keeps them, and with its arguments in the types in which they are stored.
    DeviceGraph,
    /// Fusion and buffer planning. Their result is the list of steps.
    Plan,
    /// The back end's code generation. Its result is the size of the code.
    Code,
    /// The shapes of the results, which come with the graph.
    OutputTypes,
    /// A hash of the optimised graph, which formatting and locations do not change.
    GraphId,
}
