package dev.agentquota.everystore.ledger;

import java.util.ArrayList;
import java.util.List;
import java.util.function.Consumer;
import java.util.stream.IntStream;

/** Runs a random history. With {@code -Dshrink=true}, reports a failure with as few steps as still fail. */
final class HistoryShrinker {
    private static final int STEP_COUNT = 80;

    private HistoryShrinker() {}

    /** {@code history} runs the steps with the given indexes on an empty store. */
    static void runHistory(Consumer<List<Integer>> history) {
        List<Integer> steps = IntStream.range(0, STEP_COUNT).boxed().toList();
        try {
            history.accept(steps);
        } catch (AssertionError failure) {
            throw Boolean.getBoolean("shrink") ? shrinkFailure(history, steps, failure) : failure;
        }
    }

    private static AssertionError shrinkFailure(
            Consumer<List<Integer>> history, List<Integer> allSteps, AssertionError firstFailure) {
        List<Integer> steps = allSteps;
        AssertionError failure = firstFailure;
        for (int chunkSize = 16; chunkSize > 0; chunkSize /= 2) {
            for (int end = steps.size(); end > 0; end -= chunkSize) {
                List<Integer> candidate = new ArrayList<>(steps);
                candidate.subList(Math.max(0, end - chunkSize), end).clear();
                try {
                    history.accept(candidate);
                } catch (AssertionError e) {
                    steps = candidate;
                    failure = e;
                }
            }
        }
        return failure;
    }
}
