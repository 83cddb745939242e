package dev.agentquota.bench;

import dev.agentquota.Quotas;
import java.util.List;
import java.util.function.Supplier;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.Param;
import org.openjdk.jmh.annotations.Scope;
import org.openjdk.jmh.annotations.Setup;
import org.openjdk.jmh.annotations.State;

/** Measures each model client on an in-memory transport, with and without metering. */
@State(Scope.Benchmark)
public class ModelClientBenchmark {
    @Param("OPENAI")
    public ModelClientType client;

    @Param("false")
    public boolean metered;

    @Param("4")
    public int kilobytes;

    /** The number of stream chunks, or 0 for a non-streaming call. */
    @Param("0")
    public int chunkCount;

    private Supplier<Object> modelCall;

    static void addRows(BenchmarkReport report) {
        for (ModelClientType client : ModelClientType.values()) {
            report.addRow("Model call, 4 kB prompt, " + client.label, () -> {
                JmhRunner.Timing unmetered = JmhRunner.measure("ModelClientBenchmark.callModel", 1, "client=" + client);
                JmhRunner.Timing metered =
                        JmhRunner.measure("ModelClientBenchmark.callModel", 1, "client=" + client, "metered=true");
                return new BenchmarkReport.Result(
                        "%+,.0f ns".formatted(metered.nanos() - unmetered.nanos()),
                        "unmetered %,.0f ns".formatted(unmetered.nanos()),
                        unmetered.nanos() / metered.nanos());
            });
        }
        for (ModelClientType client : List.of(
                ModelClientType.SPRING_AI,
                ModelClientType.OPENAI,
                ModelClientType.ANTHROPIC,
                ModelClientType.LANGCHAIN4J)) {
            addOverheadRow(report, "Model call, 400 kB prompt, ", client, "kilobytes=400");
            addOverheadRow(report, "Model stream, 4,000 chunks, ", client, "chunkCount=4000");
        }
    }

    private static void addOverheadRow(
            BenchmarkReport report, String namePrefix, ModelClientType client, String sizeParameter) {
        report.addRow(
                namePrefix + client.label,
                () -> BenchmarkReport.compareTimings(
                        JmhRunner.measure(
                                "ModelClientBenchmark.callModel", 1, "client=" + client, sizeParameter, "metered=true"),
                        "unmetered",
                        JmhRunner.measure("ModelClientBenchmark.callModel", 1, "client=" + client, sizeParameter)));
    }

    @Setup
    public void createClient() {
        Quotas quotas = Quotas.builder()
                .quota(
                        "llm",
                        q -> q.totalRate(BenchmarkApplication.HIGH_RATE + ", 1000000M tokens/s, 100M usd/day")
                                .totalConcurrency(100))
                .build();
        String prompt = "The \"checkout\" service has timed out since the latest deploy.\n".repeat(16 * kilobytes);
        modelCall = client.createCall(new ModelClientType.CallSettings(prompt, chunkCount, metered ? quotas : null));
    }

    @Benchmark
    public Object callModel() {
        return modelCall.get();
    }
}
