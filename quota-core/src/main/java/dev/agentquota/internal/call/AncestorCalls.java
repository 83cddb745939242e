package dev.agentquota.internal.call;

import java.lang.ref.WeakReference;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * The calls that were running when a caller was captured, outermost first.
 *
 * @param slotHolders the calls that held slots, reported when a child call times out waiting for one
 * @param costBearers the calls that declared a cost, which may include the cost of their children
 * @param sharedCalls the calls that share their permits with their children
 */
public record AncestorCalls(
        List<WeakReference<OpenCall>> slotHolders,
        List<WeakReference<OpenCall>> costBearers,
        List<SharedCall> sharedCalls) {
    public static final AncestorCalls NONE = new AncestorCalls(List.of(), List.of(), List.of());

    public AncestorCalls withSharedCall(SharedCall call) {
        return new AncestorCalls(
                slotHolders,
                costBearers,
                sharedCalls.isEmpty()
                        ? List.of(call)
                        : Stream.concat(sharedCalls.stream(), Stream.of(call)).toList());
    }

    /** Returns the ancestors that are still running, followed by the calls in {@code frame}. */
    public AncestorCalls appendFrame(@Nullable ContextFrame frame) {
        return new AncestorCalls(
                mergeRunning(slotHolders, ContextFrame.findSlotHolders(frame, OpenCall.class)),
                mergeRunning(costBearers, ContextFrame.findCalls(frame, OpenCall.class, OpenCall::hasCosts)),
                sharedCalls);
    }

    private static List<WeakReference<OpenCall>> mergeRunning(
            List<WeakReference<OpenCall>> inherited, List<OpenCall> frameCalls) {
        if (inherited.isEmpty() && frameCalls.size() <= 1) {
            return frameCalls.isEmpty() ? List.of() : List.of(new WeakReference<>(frameCalls.get(0)));
        }
        List<WeakReference<OpenCall>> running = new ArrayList<>(inherited);
        running.removeIf(ancestor -> {
            OpenCall call = ancestor.get();
            return call == null || call.isClosed();
        });
        frameCalls.forEach(call -> running.add(new WeakReference<>(call)));
        return running;
    }

    /** Prefers this instance's lists, because they already include the outer ancestors. */
    public AncestorCalls mergeWithOuter(AncestorCalls outer) {
        if (outer.equals(NONE) || equals(NONE)) {
            return equals(NONE) ? outer : this;
        }
        return new AncestorCalls(
                slotHolders.isEmpty() ? outer.slotHolders : slotHolders,
                costBearers.isEmpty() ? outer.costBearers : costBearers,
                sharedCalls.isEmpty() ? outer.sharedCalls : sharedCalls);
    }
}
