package dev.agentquota.replay;

import dev.agentquota.limit.LimitGrammar;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.stream.Stream;

/** Recorded agent runs, from which traffic is sampled. */
record RunTrace(List<List<Step>> runs) {

    private static final List<String> COLUMNS =
            List.of("session", "run", "input_tokens", "output_tokens", "model_seconds", "gap_seconds");

    /** One call of a run, and the idle time before it. */
    record Step(long gapMicros, long tokens, long durationMicros) {}

    /** A run that starts {@code offsetMicros} after the start of the replay. */
    record RunStart(long offsetMicros, String tenant, List<Step> steps) {}

    static boolean isRunTrace(Path file) throws IOException {
        try (Stream<String> lines = Files.lines(file)) {
            return lines.filter(line -> !line.isBlank())
                    .limit(1)
                    .anyMatch(header -> header.toLowerCase(Locale.ROOT).contains("gap_seconds"));
        }
    }

    static RunTrace read(Path file) throws IOException {
        Map<List<String>, List<Step>> runs = new LinkedHashMap<>();
        TraceCsvReader.readRows(
                file,
                COLUMNS,
                "1,1,71175,169,7.3,0",
                cells -> runs.computeIfAbsent(cells.subList(0, 2), _ -> new ArrayList<>())
                        .add(new Step(
                                parseMicros(cells.get(5)),
                                Long.parseUnsignedLong(cells.get(2)) + Long.parseUnsignedLong(cells.get(3)),
                                parseMicros(cells.get(4)))));
        return new RunTrace(List.copyOf(runs.values()));
    }

    private static long parseMicros(String seconds) {
        return Math.round(LimitGrammar.parseAmount(seconds) * 1e6);
    }

    /** Samples runs with Poisson arrivals, so that they request {@code tokensPerMinute} on average. */
    List<RunStart> sampleRuns(long seed, Duration duration, double tokensPerMinute, List<String> tenants) {
        SplittableRandom random = new SplittableRandom(seed);
        double meanTokens =
                runs.stream().flatMap(List::stream).mapToLong(Step::tokens).sum() / (double) runs.size();
        double meanGapMicros = 60e6 * Math.max(1, meanTokens) / tokensPerMinute;
        List<RunStart> starts = new ArrayList<>();
        for (double offsetMicros = meanGapMicros * random.nextExponential();
                offsetMicros < duration.toSeconds() * 1e6;
                offsetMicros += meanGapMicros * random.nextExponential()) {
            starts.add(new RunStart(
                    (long) offsetMicros,
                    tenants.get(random.nextInt(tenants.size())),
                    runs.get(random.nextInt(runs.size()))));
        }
        return starts;
    }
}
