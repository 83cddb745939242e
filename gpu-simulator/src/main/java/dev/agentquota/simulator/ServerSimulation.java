package dev.agentquota.simulator;

import dev.agentquota.Caller;
import dev.agentquota.ManualTimeSource;
import dev.agentquota.Permit;
import dev.agentquota.Priority;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.QuotasBuilder;
import dev.agentquota.spi.CallTiming;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.function.LongConsumer;
import java.util.function.UnaryOperator;
import org.jspecify.annotations.Nullable;

/** Sends jobs through real {@link Quotas} to an {@link InferenceServer}, in virtual time. */
public final class ServerSimulation {
    public static final String QUOTA = "gpu";

    /** What the client learns about a request's time in the server's queue. */
    public enum Signal {
        /** The time of a stream's first token. */
        STREAM,
        /** The queue time in the complete response. */
        TIMINGS,
        /** Only the duration of the whole call. */
        DURATION
    }

    private final ManualTimeSource timeSource = new ManualTimeSource();
    private final long startMicros = timeSource.nowMicros();
    private final InferenceServer server;
    private final Signal signal;
    private final List<Quotas> nodes = new ArrayList<>();
    private final SimulationResult result = new SimulationResult();
    private LongConsumer durationListener = _ -> {};
    private double endSeconds;

    public ServerSimulation(StepCost stepCost, Signal signal) {
        this.signal = signal;
        this.server = new InferenceServer(
                stepCost,
                InferenceServer.DEFAULT_CACHE_TOKENS,
                timeSource::nowMicros,
                (task, delayMicros) -> timeSource.schedule(timeSource.nowMicros() + delayMicros, task));
    }

    public InferenceServer getServer() {
        return server;
    }

    /** Adds a node whose quota has {@code settings}. Jobs are spread over all nodes. */
    public Quotas addNode(Map<String, String> settings, UnaryOperator<QuotasBuilder> customizer) {
        QuotasBuilder builder =
                Quotas.builder().timeSource(timeSource).quota(QUOTA, quota -> quota.set("key-by", "tenant"));
        settings.forEach((setting, value) -> builder.quota(QUOTA, quota -> quota.set(setting, value)));
        nodes.add(customizer.apply(builder).build());
        return nodes.getLast();
    }

    /** Sets the listener that receives the duration of each request, in microseconds. */
    public void setDurationListener(LongConsumer listener) {
        durationListener = listener;
    }

    public void scheduleAt(double seconds, Runnable task) {
        timeSource.schedule(startMicros + Math.round(seconds * 1e6), task);
    }

    /** Sends calls straight to the server, as a client without the library would. They are left out of the result. */
    public void addUnmeteredTraffic(List<Job> jobs) {
        for (Job job : jobs) {
            Job.Step step = job.steps().getFirst();
            scheduleAt(
                    job.startSeconds(),
                    () -> server.submit(new Sequence(step.inputTokens(), step.outputTokens(), null, 0, _ -> {})));
        }
    }

    public SimulationResult run(List<Job> jobs, double durationSeconds) {
        endSeconds = durationSeconds;
        for (int i = 0; i < jobs.size(); i++) {
            Job job = jobs.get(i);
            Quotas node = nodes.get(i % nodes.size());
            scheduleAt(job.startSeconds(), () -> new RunningJob(job, node).acquirePermit());
        }
        timeSource.advance(Duration.ofMillis(Math.round(durationSeconds * 1000)));
        nodes.forEach(Quotas::close);
        return result;
    }

    private double getSeconds() {
        return (double) (timeSource.nowMicros() - startMicros) / 1e6;
    }

    private final class RunningJob {
        private final Job job;
        private final Quotas node;
        private final Caller caller;
        private final SimulationResult.@Nullable CriticalCall criticalCall;
        private int stepIndex;

        RunningJob(Job job, Quotas node) {
            this.job = job;
            this.node = node;
            Caller tenant = Caller.tenant(job.tenant()).withPriority(job.priority());
            this.caller = job.isRun() ? tenant.withRun() : tenant;
            this.criticalCall = job.priority() == Priority.CRITICAL
                    ? new SimulationResult.CriticalCall(getSeconds(), endSeconds)
                    : null;
            if (criticalCall != null) {
                result.criticalCalls.add(criticalCall);
            }
        }

        @SuppressWarnings("FutureReturnValueIgnored") // both outcomes are handled
        void acquirePermit() {
            Job.Step step = job.steps().get(stepIndex);
            node.acquireAsync(QuotaRequest.of(QUOTA)
                            .caller(caller)
                            .cost("input-tokens", step.inputTokens())
                            .cost("output-tokens", 0))
                    .whenComplete((permit, refusal) -> {
                        if (refusal == null) {
                            sendRequest(step, permit);
                        } else {
                            recordFirstToken();
                            caller.endRun();
                        }
                    });
        }

        private void recordFirstToken() {
            if (criticalCall != null) {
                criticalCall.firstTokenSeconds = getSeconds();
            }
        }

        private void sendRequest(Job.Step step, Permit permit) {
            long sentAt = timeSource.nowMicros();
            CallTiming timing = CallTiming.of(permit);
            if (signal == Signal.STREAM) {
                timing.onStreamSent();
            }
            Sequence.Listener listener = new Sequence.Listener() {
                @Override
                public void onFirstToken(Sequence sequence) {
                    recordFirstToken();
                    if (signal == Signal.STREAM) {
                        timing.onFirstContent();
                    }
                }

                @Override
                public void onComplete(Sequence sequence) {
                    if (signal == Signal.TIMINGS) {
                        timing.onServerTimings(sequence.getQueueMicros(), -1);
                    }
                    result.serverQueueSeconds.add((double) sequence.getQueueMicros() / 1e6);
                    result.inputTokens += step.inputTokens();
                    result.cachedTokens += sequence.getCachedTokens();
                    durationListener.accept(timeSource.nowMicros() - sentAt);
                    permit.settle("output-tokens", step.outputTokens());
                    permit.close();
                    startNextStep();
                }

                @Override
                public void onAbort(Sequence sequence) {
                    recordFirstToken();
                    permit.fail(new IOException("Connection reset"));
                    permit.close();
                    caller.endRun();
                }
            };
            server.submit(new Sequence(
                    step.inputTokens(),
                    step.outputTokens(),
                    job.isRun() ? this : null,
                    step.sharedPrefixTokens(),
                    listener));
        }

        private void startNextStep() {
            if (++stepIndex < job.steps().size()) {
                scheduleAt(getSeconds() + job.steps().get(stepIndex).gapSeconds(), this::acquirePermit);
            } else {
                result.finishedJobs.add(new SimulationResult.FinishedJob(getSeconds(), job.countTokens()));
                caller.endRun();
            }
        }
    }
}
