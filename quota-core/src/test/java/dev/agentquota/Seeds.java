package dev.agentquota;

import java.util.stream.IntStream;

/** Provides the seeds of a randomized test. {@code -Dseeds=5000 -DfirstSeed=1000} overrides their count and start. */
public final class Seeds {
    private Seeds() {}

    /**
     * Returns {@code defaultCount} consecutive seeds, followed by {@code regressionSeeds}, which have found a bug
     * before.
     */
    public static IntStream of(int defaultCount, int... regressionSeeds) {
        int firstSeed = Integer.getInteger("firstSeed", 0);
        return IntStream.concat(
                        IntStream.range(firstSeed, firstSeed + Integer.getInteger("seeds", defaultCount)),
                        IntStream.of(regressionSeeds))
                .distinct();
    }
}
