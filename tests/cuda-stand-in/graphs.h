// Graphs, as chains of nodes, and WHILE nodes.

struct Condition {
    Graph* graph;
    unsigned value = 0xbad;
    bool has_node = false;
};

struct Node {
    Work work;
    // For a WHILE node.
    Condition* condition = nullptr;
    std::shared_ptr<Graph> body;
    Graph* bodies[1] = {};
};

struct Graph {
    Context* context = current();
    std::deque<Node> nodes;
    std::deque<Condition> conditions;
    bool is_open = false, is_instantiated = false;

    void run() {
        for (Node& node : nodes) {
            if (!node.condition) node.work();
            else while (node.condition->value && !fault) node.body->run();
        }
    }
};

// An executable graph shares its template, which may not change afterwards.
struct Executable {
    std::shared_ptr<Graph> graph;
    std::atomic<int> launchers{0};
};

std::mutex& graphs_mutex = *new std::mutex;
auto& graphs = *new std::map<Graph*, std::shared_ptr<Graph>>;

// The graph that this thread is running, if any.
thread_local Graph* running_graph;

void add_node(Graph* graph, Work work) { graph->nodes.push_back({std::move(work)}); }

void set_condition(unsigned long long handle, unsigned value) {
    RULE(running_graph && ((Condition*)handle)->graph == running_graph, "the handle is of no running graph");
    ((Condition*)handle)->value = value;
}

API Status cuGraphCreate(Graph** graph, unsigned flags) {
    IN_CONTEXT();
    RULE(flags == 0, "the flags must be zero");
    auto made = std::make_shared<Graph>();
    Lock lock(graphs_mutex);
    graphs[*graph = made.get()] = made;
    return SUCCESS;
}

API Status cuGraphDestroy(Graph* graph) {
    IN_CONTEXT();
    Lock lock(graphs_mutex);
    RULE(graphs.erase(graph), "this is no graph of the caller's");
    return SUCCESS;
}

API Status cuStreamBeginCaptureToGraph(Stream* stream, Graph* graph, const void*, const void*,
                                       size_t dependencies, int mode) {
    ON_STREAM(stream);
    RULE(!stream->capture && !graph->is_open && !graph->is_instantiated, "the stream or graph is in use");
    RULE(mode == 1, "a capture that is not thread-local would restrict other threads");
    RULE(dependencies == 0 && graph->nodes.empty(), "only chains are modelled");
    stream->capture = graph;
    stream->capturer = std::this_thread::get_id();
    is_capturing = graph->is_open = true;
    stream->is_spoiled = captures_to_spoil > 0 && captures_to_spoil-- > 0;
    return SUCCESS;
}

API Status cuStreamEndCapture(Stream* stream, Graph** graph) {
    is_capturing = false;
    ON_STREAM(stream);
    RULE(stream->capture && stream->capturer == std::this_thread::get_id(), "this thread began no capture");
    *graph = std::exchange(stream->capture, nullptr);
    (*graph)->is_open = false;
    if (!std::exchange(stream->is_spoiled, false)) return SUCCESS;
    // The graph is lost with the capture.
    Lock lock(graphs_mutex);
    graphs.erase(std::exchange(*graph, nullptr));
    return CAPTURE_INVALIDATED;
}

API Status cuGraphGetNodes(Graph* graph, Node** nodes, size_t* count) {
    IN_CONTEXT();
    if (!nodes || *count > graph->nodes.size()) *count = graph->nodes.size();
    for (size_t at = 0; nodes && at < *count; at++) nodes[at] = &graph->nodes[at];
    return SUCCESS;
}

API Status cuGraphConditionalHandleCreate(Condition** handle, Graph* graph, Context* context, unsigned,
                                          unsigned flags) {
    IN_CONTEXT();
    RULE(context == graph->context && flags == 0, "the context differs, or a default is asked for");
    *handle = &graph->conditions.emplace_back(Condition{graph});
    return SUCCESS;
}

struct NodeParameters {
    int type, reserved[3];
    Condition* handle;
    int conditional_type;
    unsigned size;
    Graph** bodies;
    Context* context;
    long long unused[26];
};

API Status cuGraphAddNode_v2(Node** node, Graph* graph, Node* const* dependencies, const void* edges,
                             size_t count, NodeParameters* parameters) {
    IN_CONTEXT();
    RULE(parameters->type == 13 && parameters->conditional_type == 1 && parameters->size == 1,
         "only a WHILE node with one body is modelled");
    for (int word : parameters->reserved) RULE(word == 0, "reserved bytes must be zero");
    for (long long word : parameters->unused) RULE(word == 0, "unused bytes must be zero");
    RULE(!graph->is_open && !edges && count == 1 && dependencies[0] == &graph->nodes.back(),
         "only chains are modelled");
    Condition* condition = parameters->handle;
    RULE(condition->graph == graph && parameters->context == graph->context, "the handle is another graph's");
    RULE(!std::exchange(condition->has_node, true), "the handle has a node already");
    *node = &graph->nodes.emplace_back(Node{nullptr, condition, std::make_shared<Graph>()});
    (*node)->bodies[0] = (*node)->body.get();
    parameters->bodies = (*node)->bodies;
    return SUCCESS;
}

API Status cuGraphInstantiateWithFlags(Executable** executable, Graph* graph, unsigned long long) {
    IN_CONTEXT();
    RULE(!graph->is_open && !std::exchange(graph->is_instantiated, true), "the graph is in use");
    for (Condition& condition : graph->conditions) RULE(condition.has_node, "a handle has no node");
    Lock lock(graphs_mutex);
    *executable = new Executable{graphs.at(graph)};
    return SUCCESS;
}

API Status cuGraphExecDestroy(Executable* executable) {
    IN_CONTEXT();
    delete executable;
    return SUCCESS;
}

API Status cuGraphLaunch(Executable* executable, Stream* stream) {
    ON_STREAM(stream);
    RULE(!stream->capture && executable->graph->context == current(), "the graph cannot go on this stream");
    RULE(executable->launchers++ == 0, "two threads use one graph at once");
    struct Leave { Executable* of; ~Leave() { of->launchers--; } } leave{executable};
    return stream->add([graph = executable->graph] {
        running_graph = graph.get();
        // Without a default, a handle's value is undefined until a kernel sets it.
        for (Condition& condition : graph->conditions) condition.value = 0xbad;
        graph->run();
        running_graph = nullptr;
    });
}
