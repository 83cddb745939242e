package dev.agentquota.replay;

import dev.agentquota.simulator.Job;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.SequencedMap;
import java.util.stream.Stream;

/** Draws the workloads of the {@link GpuReplay} from traces, at about twice the simulated server's capacity. */
final class GpuWorkloads {
    static final double CALL_SECONDS = 900;
    static final double RUN_SECONDS = 7200;

    /** The trace's prompts are for a model with a longer context. */
    private static final int RUN_INPUT_DIVISOR = 4;

    private final List<CallTrace.Row> conversation;
    private final List<CallTrace.Row> code;
    private final List<List<Job.Step>> runs;
    private final long seed;

    GpuWorkloads(Path conversationFile, Path codeFile, Path runsFile, long seed) throws IOException {
        this.conversation = CallTrace.readRows(conversationFile);
        this.code = CallTrace.readRows(codeFile);
        this.seed = seed;
        Map<List<String>, List<Job.Step>> stepsByRun = new LinkedHashMap<>();
        TraceCsvReader.readRows(
                runsFile,
                List.of("session", "run", "input_tokens", "output_tokens", "cached_tokens", "gap_seconds"),
                "1,1,71175,169,0,0",
                cells -> stepsByRun
                        .computeIfAbsent(cells.subList(0, 2), _ -> new ArrayList<>())
                        .add(new Job.Step(
                                Integer.parseUnsignedInt(cells.get(2)) / RUN_INPUT_DIVISOR,
                                Integer.parseUnsignedInt(cells.get(3)),
                                Integer.parseUnsignedInt(cells.get(4)) / RUN_INPUT_DIVISOR,
                                Double.parseDouble(cells.get(5)))));
        this.runs = List.copyOf(stepsByRun.values());
    }

    SequencedMap<String, List<Job>> createCallWorkloads() {
        double third = CALL_SECONDS / 3;
        SequencedMap<String, List<Job>> workloads = new LinkedHashMap<>();
        workloads.put("Conversation, 40/s", createConversationCalls(0, CALL_SECONDS, 40, 1));
        workloads.put("Code, 35/s", createCalls(code, 0, CALL_SECONDS, 35, 1));
        workloads.put("Ten times the input, 3.5/s", createConversationCalls(0, CALL_SECONDS, 3.5, 10));
        workloads.put(
                "Those three in turn",
                Stream.of(
                                createConversationCalls(0, third, 40, 1),
                                createCalls(code, third, 2 * third, 35, 1),
                                createConversationCalls(2 * third, CALL_SECONDS, 3.5, 10))
                        .flatMap(List::stream)
                        .toList());
        return workloads;
    }

    List<Job> createConversationCalls(double fromSeconds, double toSeconds, double perSecond, int inputFactor) {
        return createCalls(conversation, fromSeconds, toSeconds, perSecond, inputFactor);
    }

    private List<Job> createCalls(
            List<CallTrace.Row> rows, double fromSeconds, double toSeconds, double perSecond, int inputFactor) {
        return Job.generateCalls(seed + Math.round(100 * perSecond), fromSeconds, toSeconds, perSecond, random -> {
            CallTrace.Row row = rows.get(random.nextInt(rows.size()));
            return Job.Step.of(row.inputTokens() * inputFactor, row.outputTokens());
        });
    }

    List<Job> createRuns(double perSecond) {
        return Job.generateRuns(seed, RUN_SECONDS, perSecond, random -> runs.get(random.nextInt(runs.size())));
    }
}
