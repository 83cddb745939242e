package dev.agentquota.soak;

import static java.util.Objects.requireNonNull;
import static java.util.concurrent.TimeUnit.MILLISECONDS;

import dev.agentquota.Caller;
import dev.agentquota.Priority;
import dev.agentquota.Scope;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicReference;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Function;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.CommandLineRunner;
import org.springframework.context.SmartLifecycle;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Import;
import reactor.core.publisher.Mono;

/** An open-loop load generator that runs inside a sample node and takes its commands from standard input. */
@Import({
    CallLogger.class,
    FanOutAgent.class,
    PaidTool.class,
    StateProbe.class,
    RateLimitedOperations.class,
    ModelRequestLogger.class,
    LoadGenerator.LogConfiguration.class
})
@SuppressWarnings("FutureReturnValueIgnored") // a task that dies leaves a gap in the log, which the checker finds
final class LoadGenerator implements CommandLineRunner, SmartLifecycle {
    /** Three nodes generate 24 calls a second, and the provider allows 12. */
    private static final int CALLS_PER_SECOND = 8;

    private static final int[] MAX_WAIT_CHOICES_MILLIS = {0, 300, 1000, 3000, 5000};
    private static final int FAN_OUT_INTERVAL_MILLIS = 5000;
    private static final long AGENT_RUN_MILLIS = 15_000;

    private final RateLimitedOperations operations;
    private final FanOutAgent fanOutAgent;
    private final StateProbe probe;
    private final String absentKey;
    private final CallLogger callLogger;
    private final Random random = new Random();
    private final ScheduledExecutorService timer = Executors.newSingleThreadScheduledExecutor();
    private final ExecutorService executor = Executors.newCachedThreadPool();
    private volatile boolean isGenerating;

    static final class LogConfiguration {
        @Bean
        SoakLog createEventLog(@Value("${soak.node}") String nodeName) throws IOException {
            return new SoakLog(Path.of(""), nodeName);
        }
    }

    LoadGenerator(
            RateLimitedOperations operations,
            FanOutAgent fanOutAgent,
            StateProbe probe,
            CallLogger callLogger,
            @Value("${soak.absent-key:}") String absentKey) {
        this.absentKey = absentKey;
        this.operations = operations;
        this.fanOutAgent = fanOutAgent;
        this.probe = probe;
        this.callLogger = callLogger;
    }

    @Override
    public void run(String... arguments) throws IOException {
        // Warm-up: loading the model client's classes takes seconds, which must not be reported as a stuck caller.
        callBlocking(createCriticalCaller("first").withTenant(SoakSettings.CANCELLING_TENANT), new AtomicBoolean());
        System.out.println(SoakCluster.READY_MESSAGE);

        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String command; (command = input.readLine()) != null; ) {
            switch (command) {
                case "go" -> {
                    isGenerating = true;
                    timer.execute(this::generateCall);
                    timer.execute(this::generateRun);
                    saturateKeys();
                }
                case "run" -> executor.execute(() -> fanOutAgent.executeRun(LoadGenerator::pauseForSigterm));
                case "stop" -> isGenerating = false;
                case "heap" -> probe.logLiveHeap();
                case "probe" -> {
                    probe.logFinalState();
                    System.out.println(SoakCluster.PROBE_DONE_MESSAGE);
                }
                default -> throw new IllegalArgumentException("Unknown command: " + command);
            }
        }
        // Standard input closes when the controlling process exits, for any reason.
        Runtime.getRuntime().halt(0);
    }

    @Override
    public void start() {}

    @Override
    public boolean isRunning() {
        return isGenerating;
    }

    /** Drains as a web server does on SIGTERM: takes no new work, and waits for the work that has started. */
    @Override
    public void stop() {
        isGenerating = false;
        // Runs after any task of the timer that is still starting a call.
        CompletableFuture.runAsync(executor::close, timer).join();
        while (callLogger.hasOpenCalls()) {
            LockSupport.parkNanos(MILLISECONDS.toNanos(10));
        }
    }

    private static void pauseForSigterm() {
        System.out.println(SoakCluster.RUN_STARTED_MESSAGE);
        LockSupport.parkNanos(Duration.ofSeconds(1).toNanos());
    }

    private void generateRun() {
        if (isGenerating) {
            executor.execute(() -> fanOutAgent.executeRun(() -> {}));
            timer.schedule(this::generateRun, random.nextInt(2 * FAN_OUT_INTERVAL_MILLIS), MILLISECONDS);
        }
    }

    private static Caller createCriticalCaller(String agent) {
        return Caller.agent(agent).withPriority(Priority.CRITICAL).withMaxWait(Duration.ofSeconds(30));
    }

    private void generateCall() {
        if (!isGenerating) {
            return;
        }
        timer.schedule(this::generateCall, (long) (random.nextExponential() * 1000 / CALLS_PER_SECOND), MILLISECONDS);
        Duration maxWait = Duration.ofMillis(MAX_WAIT_CHOICES_MILLIS[random.nextInt(MAX_WAIT_CHOICES_MILLIS.length)]);
        switch (random.nextInt(12)) {
            case 0 ->
                startBlockingCall(createTenantCaller(SoakSettings.TRIAL_TENANT).withMaxWait(maxWait));
            case 1 ->
                startBlockingCall(
                        createTenantCaller(SoakSettings.PREPAID_TENANT).withMaxWait(maxWait));
            case 2 ->
                startBlockingCall(createTenantCaller(SoakSettings.RUN_LIMITED_TENANT)
                        .withMaxWait(maxWait)
                        .withRun("run-" + System.currentTimeMillis() / AGENT_RUN_MILLIS));
            case 3, 4, 5, 6 ->
                scheduleRandomCancel(startBlockingCall(createRandomCaller("research")
                        .withTenant(SoakSettings.CANCELLING_TENANT)
                        .withMaxWait(maxWait)));
            default ->
                scheduleRandomCancel(startReactiveCall(
                        createRandomCaller(callLogger.createUniqueName()).withMaxWait(maxWait)));
        }
    }

    private void scheduleRandomCancel(Runnable cancel) {
        if (random.nextInt(4) == 0) {
            timer.schedule(cancel, random.nextInt(1000), MILLISECONDS);
        }
    }

    /** Uses a high priority, so that the tenant's calls are limited by its budget and not by the rate. */
    private static Caller createTenantCaller(String tenant) {
        return Caller.agent(tenant).withTenant(tenant).withPriority(Priority.HIGH);
    }

    /**
     * Picks one of the sample's agents or {@code defaultAgent}. Single-use agent names check that per-key state is
     * evicted.
     */
    private Caller createRandomCaller(String defaultAgent) {
        return switch (random.nextInt(10)) {
            case 0 -> Caller.agent("alert").withPriority(Priority.CRITICAL);
            case 1, 2 -> Caller.agent("chat").withPriority(Priority.HIGH);
            case 3, 4, 5 -> Caller.agent("batch").withPriority(Priority.LOW);
            default -> Caller.agent(defaultAgent);
        };
    }

    private void saturateKeys() {
        repeatCall(
                SoakSettings.KEYED_QUOTA,
                SoakSettings.REQUEST_LIMITED_KEY,
                callId -> operations.callKeyedQuota(callId, 0, 0, Duration.ZERO));
        repeatCall(
                SoakSettings.KEYED_QUOTA,
                SoakSettings.SLOT_LIMITED_KEY,
                callId -> operations.callKeyedQuota(callId, 0, 0, Duration.ofMillis(1500)));
        repeatCall(
                SoakSettings.KEYED_QUOTA,
                SoakSettings.TOKEN_LIMITED_KEY,
                callId -> operations.callKeyedQuota(
                        callId, SoakSettings.ESTIMATED_TOKENS, SoakSettings.ACTUAL_TOKENS, Duration.ofMillis(100)));
        for (SoakSettings.WeightedKey share : SoakSettings.WEIGHTED_KEYS) {
            for (int i = 0; i < share.waiterCount(); i++) {
                repeatCall(SoakSettings.SHARED_QUOTA, share.key(), operations::callSharedQuota);
            }
        }
    }

    /** Repeats the call 50 ms after each completion, so that the key's demand always exceeds its limit. */
    private void repeatCall(String quota, String key, Function<String, Mono<Integer>> call) {
        if (isGenerating && !key.equals(absentKey)) {
            Runnable scheduleNext = () -> timer.schedule(() -> repeatCall(quota, key, call), 50, MILLISECONDS);
            subscribeToCall(Caller.agent(key).withMaxWait(Duration.ofSeconds(10)), quota, key, call, scheduleNext);
        }
    }

    private Runnable startBlockingCall(Caller caller) {
        AtomicBoolean cancelled = new AtomicBoolean();
        Future<?> call = executor.submit(() -> callBlocking(caller, cancelled));
        return () -> {
            cancelled.set(true);
            call.cancel(true);
        };
    }

    private void callBlocking(Caller caller, AtomicBoolean cancelled) {
        String callId = callLogger.logRequest(caller, SoakSettings.LLM_QUOTA, requireNonNull(caller.tenant()));
        try (Scope scope = caller.enter()) {
            operations.callModel(callId, random.nextInt(100, 1000));
            callLogger.logOutcome(callId, "done");
        } catch (RuntimeException e) {
            callLogger.logOutcome(callId, cancelled.get() ? "cancelled" : CallLogger.describeOutcome(e));
        }
    }

    private Runnable startReactiveCall(Caller caller) {
        Duration duration = Duration.ofMillis(random.nextInt(100, 2000));
        return subscribeToCall(
                caller,
                SoakSettings.LLM_QUOTA,
                CallRequest.NONE,
                callId -> operations.callLlmQuota(callId, random.nextInt(100, 400), duration),
                () -> {});
    }

    /** Returns a task that cancels the call. */
    private Runnable subscribeToCall(
            Caller caller, String quota, String key, Function<String, Mono<Integer>> call, Runnable onFinished) {
        String callId = callLogger.logRequest(caller, quota, key);
        AtomicReference<String> outcome = new AtomicReference<>("cancelled");
        try (Scope scope = caller.enter()) {
            return call.apply(callId)
                            .doFinally(signal -> {
                                callLogger.logOutcome(callId, requireNonNull(outcome.get()));
                                onFinished.run();
                            })
                            .subscribe(
                                    usedTokens -> outcome.set("done"),
                                    error -> outcome.set(CallLogger.describeOutcome(error)))::dispose;
        }
    }
}
