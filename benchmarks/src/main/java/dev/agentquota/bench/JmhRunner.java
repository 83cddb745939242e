package dev.agentquota.bench;

import static java.util.Objects.requireNonNull;

import java.util.concurrent.TimeUnit;
import org.openjdk.jmh.annotations.Mode;
import org.openjdk.jmh.profile.GCProfiler;
import org.openjdk.jmh.results.RunResult;
import org.openjdk.jmh.runner.Runner;
import org.openjdk.jmh.runner.RunnerException;
import org.openjdk.jmh.runner.options.ChainedOptionsBuilder;
import org.openjdk.jmh.runner.options.OptionsBuilder;
import org.openjdk.jmh.runner.options.TimeValue;
import org.openjdk.jmh.runner.options.VerboseMode;

/** Runs one JMH benchmark in a forked JVM. */
final class JmhRunner {
    /** Time per call in the median iteration, and bytes allocated per call. */
    record Timing(double nanos, double bytes) {}

    private JmhRunner() {}

    /** Runs {@code benchmark}, given as {@code Class.method}, with {@code parameters} given as {@code name=value}. */
    static Timing measure(String benchmark, int threadCount, String... parameters) {
        boolean needsLongWarmup = !benchmark.startsWith("SingleBucketBenchmark")
                && !benchmark.startsWith("ManyKeysBenchmark")
                && !benchmark.startsWith("FeatureGrowthBenchmark");
        ChainedOptionsBuilder options = new OptionsBuilder()
                .include("\\." + benchmark + "$")
                .threads(threadCount)
                .forks(1)
                .jvmArgs("-Xms2g", "-Xmx2g", "-XX:+AlwaysPreTouch")
                .mode(Mode.AverageTime)
                .timeUnit(TimeUnit.NANOSECONDS)
                .warmupIterations(
                        benchmark.startsWith("AdapterBenchmark")
                                ? 20
                                : benchmark.startsWith("ModelClientBenchmark") ? 10 : needsLongWarmup ? 5 : 2)
                .warmupTime(TimeValue.seconds(1))
                .measurementIterations(5)
                .measurementTime(TimeValue.milliseconds(500))
                .addProfiler(GCProfiler.class)
                .shouldFailOnError(true)
                .verbosity(VerboseMode.SILENT);
        for (String parameter : parameters) {
            options.param(
                    parameter.substring(0, parameter.indexOf('=')), parameter.substring(parameter.indexOf('=') + 1));
        }
        try {
            RunResult result = new Runner(options.build()).runSingle();
            return new Timing(
                    result.getPrimaryResult().getStatistics().getPercentile(50),
                    requireNonNull(result.getSecondaryResults().get("gc.alloc.rate.norm"))
                            .getScore());
        } catch (RunnerException e) {
            throw new IllegalStateException(benchmark + " failed", e);
        }
    }
}
