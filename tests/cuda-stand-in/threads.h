// A block's threads, as fibers on the stream's thread.
//
// Each warp runs as far as it can before the next begins, and every other launch takes blocks and
// threads in reverse. So a kernel that lacks a barrier, or counts on an order, gives wrong answers.

constexpr int MOST_THREADS = 1024, WARP = 32;
constexpr size_t STACK_BYTES = 1 << 20;

class Processor {
    enum State { FRESH, READY, AT_SHUFFLE, AT_BARRIER, DONE };
    struct Fiber { jmp_buf point; void* stack; };
    struct Thread { State state; Fiber* fiber; unsigned offered, received; int mask; };

    std::deque<Fiber> fibers;
    std::vector<Fiber*> spare;
    Thread threads[MOST_THREADS];
    jmp_buf scheduler;
    Thread* running;
    Machine* machine;
    Entry entry;
    const void* parameter;

    __attribute__((noipa)) static Processor& own() {
        static thread_local Processor processor;
        return processor;
    }

    Thread& on_fiber() {
        RULE(running, "not every thread of a warp reaches a barrier or a shuffle");
        return *running;
    }

    __attribute__((noinline)) void suspend(State state) {
        on_fiber().state = state;
        if (!_setjmp(running->fiber->point)) _longjmp(scheduler, 1);
    }

    static void serve() {
        for (Processor& self = own();; self.suspend(DONE)) self.entry.run(self.parameter);
    }

    __attribute__((noinline)) void start_fiber() {
        void* stack = mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        RULE(stack != MAP_FAILED, "no memory for a stack");
        running->fiber = &fibers.emplace_back(Fiber{{}, stack});
        ucontext_t context;
        getcontext(&context);
        context.uc_stack = {stack, 0, STACK_BYTES};
        makecontext(&context, serve, 0);
        setcontext(&context);
    }

    __attribute__((noinline)) void resume(unsigned index) {
        running = &threads[index];
        machine->thread.x = index;
        if (!_setjmp(scheduler)) {
            if (running->state == FRESH) {
                if (spare.empty()) start_fiber();
                running->fiber = spare.back();
                spare.pop_back();
            }
            _longjmp(running->fiber->point, 1);
        }
        if (running->state == DONE) spare.push_back(running->fiber);
    }

    // If a warp's first thread has ended without meeting the others, so must they, and they need
    // no fibers. That is many times faster.
    bool run_apart(unsigned first, bool reversed) {
        unsigned leader = reversed ? first + WARP - 1 : first;
        if (threads[leader].state != FRESH) return false;
        resume(leader);
        if (threads[leader].state != DONE) return false;
        running = nullptr;
        auto run = entry.run;
        for (unsigned at = 1, step = reversed ? -1 : 1; at < WARP; at++) {
            machine->thread.x = leader + at * step;
            threads[leader + at * step].state = DONE;
            run(parameter);
        }
        return true;
    }

    // Runs a warp until each of its threads has ended or is at a barrier.
    void run_warp(unsigned first, bool reversed) {
        if (run_apart(first, reversed)) return;
        for (Thread* lanes = threads + first;;) {
            int shuffling = 0;
            for (int at = 0; at < WARP; at++) {
                int lane = reversed ? WARP - 1 - at : at;
                if (lanes[lane].state <= READY) resume(first + lane);
                shuffling += lanes[lane].state == AT_SHUFFLE;
            }
            if (!shuffling) return;
            RULE(shuffling == WARP, "not every thread of a warp reaches a shuffle");
            for (int lane = 0; lane < WARP; lane++) {
                lanes[lane].received = lanes[lane ^ lanes[lane].mask].offered;
                lanes[lane].state = READY;
            }
        }
    }

    void run_block(unsigned count, bool reversed) {
        for (unsigned at = 0; at < count; at++) threads[at].state = FRESH;
        for (unsigned waiting = count; waiting;) {
            for (unsigned first = 0; first < count; first += WARP)
                run_warp(reversed ? count - WARP - first : first, reversed);
            waiting = 0;
            for (unsigned at = 0; at < count; at++)
                if (threads[at].state == AT_BARRIER) threads[at].state = READY, waiting++;
            RULE(waiting == 0 || waiting == count, "not every thread of a block reaches a barrier");
        }
    }

    static unsigned shuffle_xor(unsigned value, int mask) {
        Processor& self = own();
        self.on_fiber().offered = value;
        self.running->mask = mask;
        self.suspend(AT_SHUFFLE);
        return self.running->received;
    }

public:
    ~Processor() {
        for (Fiber& fiber : fibers) munmap(fiber.stack, STACK_BYTES);
    }

    static void run(Machine* machine, Entry entry, const void* parameter, unsigned blocks, unsigned count) {
        static thread_local bool reversed;
        reversed = !reversed;
        Processor& self = own();
        *machine = {{}, {}, [] { own().suspend(AT_BARRIER); }, shuffle_xor, set_condition, broken, count};
        self.machine = machine;
        self.entry = entry;
        self.parameter = parameter;
        for (unsigned at = 0; at < blocks; at++) {
            machine->block.x = reversed ? blocks - 1 - at : at;
            machine->fences = 0;
            self.run_block(count, reversed);
        }
        counter("swaps") += machine->swaps;
    }
};
