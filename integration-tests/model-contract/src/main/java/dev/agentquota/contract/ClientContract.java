package dev.agentquota.contract;

import static dev.agentquota.contract.MockProvider.addHeaders;
import static dev.agentquota.contract.MockProvider.dropConnection;
import static dev.agentquota.contract.MockProvider.respondWithError;
import static dev.agentquota.contract.MockProvider.respondWithUsage;
import static dev.agentquota.contract.MockProvider.stallAfterOutput;
import static java.util.Objects.requireNonNull;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;
import static org.assertj.core.api.Assertions.within;
import static org.awaitility.Awaitility.await;

import dev.agentquota.Caller;
import dev.agentquota.ManualTimeSource;
import dev.agentquota.Permit;
import dev.agentquota.Priority;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.QuotasBuilder;
import dev.agentquota.Scope;
import dev.agentquota.llm.ModelPrice;
import dev.agentquota.llm.ModelQuotas;
import dev.agentquota.llm.ModelQuotasBuilder;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Random;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestInstance;
import reactor.core.publisher.Flux;

/**
 * Contract tests for every metered client. A completed or rejected request is charged exactly what the mock provider
 * bills, and no request reaches the provider without admission. The client is charged to the quotas {@code llm} and
 * {@code budget} of {@link #QUOTA_SETTINGS}, at the provider's prices.
 */
@TestInstance(TestInstance.Lifecycle.PER_CLASS)
public abstract class ClientContract implements AlternativesContract {
    /** Setting values by quota name and setting path. The clock does not advance, so no limit refills. */
    public static final Map<String, String> QUOTA_SETTINGS = Map.of(
            "llm.total.rate", "1000/min, 1M tokens/min, 1M input-tokens/min, 1M output-tokens/min",
            "llm.total.concurrency", "1",
            "llm.key-by", "agent",
            "budget.total.rate", "1000/day, 1M tokens/day, 100 usd/day");

    public static final Duration TIMEOUT = Duration.ofSeconds(Long.getLong("timeoutSeconds", 120));
    public static final Caller AGENT_CALLER = Caller.agent("research").withPriority(Priority.LOW);

    public final MockProvider provider = new MockProvider();
    private final AtomicInteger unadmittedRequestCount = new AtomicInteger();
    private final List<Runnable> cleanupActions = new ArrayList<>();
    private @Nullable Quotas quotas;
    private long initialAdmittedCount;
    private long initialLowPriorityCount;

    /** Creates the client, connected to {@link #provider}, and returns the quotas that it is charged to. */
    protected abstract Quotas startClient();

    /** Returns the model quotas that meter the client. */
    protected abstract ModelQuotas getModelQuotas();

    /** Makes a blocking call and returns the response text. */
    protected abstract String callModel();

    /** Returns a publisher that starts a stream for each subscription, on the subscribing thread. */
    protected abstract Flux<String> streamModel();

    /** Creates a builder with the contract's quotas and prices, for a client outside a Spring application. */
    public static ModelQuotasBuilder createModelQuotasBuilder(Quotas quotas) {
        return ModelQuotas.builder(quotas)
                .quotas("llm", "budget")
                .price("*", ModelPrice.of(3, 15).withCache(0.3, 3.75, 6));
    }

    public static Quotas createQuotas() {
        QuotasBuilder builder = Quotas.builder().timeSource(new ManualTimeSource());
        QUOTA_SETTINGS.forEach((path, value) -> {
            String[] parts = path.split("\\.", 2);
            builder.quota(parts[0], quota -> quota.set(parts[1], value));
        });
        return builder.build();
    }

    @BeforeAll
    void setUpClient() {
        quotas = startClient();
        provider.setRequestListener(() -> {
            long sentCount = provider.getRequests().stream()
                    .filter(MockProvider.RecordedRequest::isModelRequest)
                    .count();
            // A poll is free, and holds no slot.
            if (provider.getRequests().getLast().isModelRequest()
                    && (getAdmittedCount() < sentCount
                            || getQuotas().stats("llm").inFlight() == 0)) {
                unadmittedRequestCount.incrementAndGet();
            }
        });
    }

    @BeforeEach
    void resetState() {
        provider.resetState();
        getQuotas().names().forEach(getQuotas()::resetAllUsage);
        initialAdmittedCount += getAdmittedCount();
        initialLowPriorityCount = getQuotas().stats("llm").admitted(Priority.LOW);
    }

    @AfterEach
    void assertNoUnadmittedRequestsOrLeakedSlots() {
        provider.resumeResponses();
        cleanupActions.forEach(Runnable::run);
        cleanupActions.clear();
        getQuotas().resetAdaptations("llm");
        assertThat(unadmittedRequestCount.getAndSet(0)).isZero();
        assertThat(provider.getRequests())
                .allSatisfy(
                        request -> assertThat(request.headers().keySet()).noneMatch(name -> name.contains("quota")));
        assertThat(getQuotas().stats("llm").inFlight()).isZero();
    }

    @AfterAll
    void tearDownClient() {
        provider.close();
        getQuotas().close();
    }

    @Test
    void chargesBilledAmountForRandomCallsStreamsAndErrors() {
        Random random = new Random(13);
        for (int i = 0; i < 16; i++) {
            boolean streaming = random.nextBoolean();
            Supplier<String> invocation = streaming ? this::collectStream : this::callModel;
            if (random.nextInt(4) == 0) {
                provider.enqueueResponses(
                        respondWithError(List.of(400, 401, 404).get(random.nextInt(3))));
                assertThatThrownBy(invocation::get).isNotInstanceOf(QuotaExceededException.class);
            } else {
                int chunkCount = 1 + random.nextInt(30);
                provider.enqueueResponses(respondWithUsage(new MockUsage(
                        1 + random.nextInt(9000),
                        random.nextInt(2) * random.nextInt(20_000),
                        random.nextInt(2) * random.nextInt(8000),
                        chunkCount + random.nextInt(500),
                        chunkCount,
                        false)));
                assertThat(invocation.get()).isEqualTo(MockUsage.CHUNK_TEXT.repeat(chunkCount));
            }
            assertChargesMatchBill(i + 1);
        }
    }

    @Test
    void errorResponseChargesInputTokensOnlyToRateLimits() {
        provider.enqueueResponses(respondWithError(401));

        assertThatThrownBy(this::callModel).isInstanceOf(RuntimeException.class);

        assertChargesMatchBill(1);
        assertThat(getUsedAmount("budget", "tokens")).isZero();
        assertThat(getUsedAmount("llm", "tokens")).isPositive().isEqualTo(getUsedAmount("llm", "input-tokens"));
    }

    @Test
    void refusalSendsNoRequestAndIsNotRetried() {
        overrideSetting("budget", "total.rate", "0/day");
        long initialRefusedCount = getRefusedCount();

        assertRefused(this::callModel);
        assertRefused(this::collectStream);

        assertThat(getRefusedCount() - initialRefusedCount).isEqualTo(2);
        assertThat(provider.getRequests()).isEmpty();
        assertThat(getUsedAmount("llm", "requests")).isZero();
        assertThat(getUsedAmount("llm", "tokens")).isZero();
    }

    @Test
    void resubscriptionDoesNotBypassExhaustedQuota() {
        overrideSetting("budget", "total.rate", "1/day");
        callModel();

        assertRefused(() -> streamModel().retry(3).blockLast(TIMEOUT));

        assertChargesMatchBill(1);
    }

    @Test
    void chargesCallerOfInvokingThread() {
        overrideSetting("llm", "per-key.rate", "10/min");

        callAs(AGENT_CALLER, this::callModel);
        callAs(AGENT_CALLER, this::collectStream);

        assertChargedToAgent(2);
    }

    @Test
    void cancelledStreamIsChargedForReceivedOutput() {
        provider.enqueueResponses(stallAfterOutput(MockUsage.ofChunks(3990)));

        // Some clients read more chunks than they have emitted.
        cancelStreamAfter(streamModel(), 3800);

        assertThat(getUsedAmount("llm", "output-tokens")).isBetween(3800.0, 3990.0);
        assertThat(getUsedAmount("budget", "usd")).isGreaterThan(3800 * 15e-6);
    }

    @Test
    void droppedConnectionIsChargedForEachAttempt() {
        callModel();
        double singleCallUsd = getUsedAmount("budget", "usd");
        provider.enqueueResponses(dropConnection());

        Throwable errorIfNotRetried = catchThrowable(this::callModel);

        assertThat(provider.getRequests()).hasSize(errorIfNotRetried == null ? 3 : 2);
        assertThat(getUsedAmount("llm", "requests"))
                .isEqualTo(provider.getRequests().size());
        assertThat(getUsedAmount("budget", "usd"))
                .isGreaterThan(singleCallUsd * (provider.getRequests().size() - 1));
    }

    @Test
    void status429PausesBackoffQuotaForRetryHint() {
        overrideSetting("llm", "backoff", "true");
        provider.enqueueResponses(addHeaders(respondWithError(429), "x-should-retry", "false"));
        Caller noWaitCaller = Caller.none().withMaxWait(Duration.ZERO);

        assertThatThrownBy(() -> callAs(noWaitCaller, this::callModel)).isInstanceOf(RuntimeException.class);

        QuotaExceededException refusal = assertRefused(() -> callAs(noWaitCaller, this::callModel));
        assertThat(refusal.reason()).isEqualTo(QuotaExceededException.Reason.PAUSED);
        assertThat(refusal.retryAfter()).contains(Duration.ofSeconds(7));
        assertChargesMatchBill(1);
    }

    @Test
    void documentedRateLimitResponseIsFreeAndPausesBackoffQuota() {
        assertRateLimitIsFreeAndPauses(this::callModel);
    }

    void assertRateLimitIsFreeAndPauses(Supplier<?> call) {
        overrideSetting("llm", "backoff", "true");
        provider.enqueueResponses(MockProvider.respondWithRateLimit());
        Caller noWaitCaller = Caller.none().withMaxWait(Duration.ZERO);

        assertThatThrownBy(() -> callAs(noWaitCaller, call)).isInstanceOf(RuntimeException.class);
        QuotaExceededException refusal = assertRefused(() -> callAs(noWaitCaller, call));

        assertThat(refusal.reason()).isEqualTo(QuotaExceededException.Reason.PAUSED);
        MockRateLimit rateLimit =
                MockRateLimit.of(provider.getRequests().getFirst().path());
        if (rateLimit.hasRetryDelay() && (rateLimit != MockRateLimit.ANTHROPIC || exposesErrorHeaders())) {
            assertThat(refusal.retryAfter()).contains(MockRateLimit.RETRY_DELAY);
        }
        assertChargesMatchBill(1);
    }

    /** Returns whether the client passes on the headers of an error response. Anthropic states its retry delay nowhere else. */
    protected boolean exposesErrorHeaders() {
        return true;
    }

    public Quotas getQuotas() {
        return requireNonNull(quotas);
    }

    public String collectStream() {
        return String.join("", requireNonNull(streamModel().collectList().block(TIMEOUT)));
    }

    /**
     * Cancels {@code stream} after {@code chunkCount} chunks and waits until its slot is released. It subscribes on a
     * new thread because some clients block the thread that subscribes or cancels.
     */
    public void cancelStreamAfter(Flux<String> stream, int chunkCount) {
        AtomicInteger receivedCount = new AtomicInteger();
        runOnNewThread(() -> stream.doOnNext(chunk -> receivedCount.incrementAndGet())
                .take(chunkCount, false)
                .subscribe());
        await().atMost(TIMEOUT).untilAsserted(() -> {
            assertThat(receivedCount).hasValueGreaterThanOrEqualTo(chunkCount);
            assertThat(getQuotas().stats("llm").inFlight()).isZero();
        });
    }

    /** Overrides a setting until the end of the current test. */
    public void overrideSetting(String quota, String setting, String value) {
        getQuotas().set(quota, setting, value);
        cleanupActions.add(() -> getQuotas().unset(quota, setting));
    }

    void registerCleanup(Runnable action) {
        cleanupActions.add(action);
    }

    /** Acquires the only concurrency slot of the quota {@code llm}. */
    public Permit acquireOnlySlot() {
        return acquireOnlySlot(getQuotas());
    }

    public static Permit acquireOnlySlot(Quotas quotas) {
        return quotas.acquire(QuotaRequest.of("llm")
                .cost("tokens", 0)
                .cost("input-tokens", 0)
                .cost("output-tokens", 0)
                .cost("usd", 0));
    }

    public static <T> T callAs(Caller caller, Supplier<T> task) {
        try (Scope scope = caller.enter()) {
            return task.get();
        }
    }

    public static void runOnNewThread(Runnable task) {
        new Thread(task).start();
    }

    public static QuotaExceededException assertRefused(Supplier<?> call) {
        Throwable error = catchThrowable(call::get);
        return Stream.iterate(error, Objects::nonNull, Throwable::getCause)
                .filter(QuotaExceededException.class::isInstance)
                .map(QuotaExceededException.class::cast)
                .findFirst()
                .orElseThrow(() -> new AssertionError("Expected a QuotaExceededException in the cause chain", error));
    }

    public void assertChargesMatchBill(int expectedRequestCount) {
        assertThat(provider.getRequests()).hasSize(expectedRequestCount);
        assertThat(getUsedAmount("budget", "requests")).isEqualTo(expectedRequestCount);
        assertThat(getUsedAmount("budget", "usd")).isCloseTo(provider.getBilledUsd(), within(1e-7));
        assertThat(getUsedAmount("llm", "output-tokens")).isEqualTo(provider.getBilledOutputTokens());
        assertThat(getUsedAmount("llm", "slots")).isZero();
    }

    /** Requires a per-key rate on the quota {@code llm}. */
    public void assertChargedToAgent(int expectedRequestCount) {
        assertChargesMatchBill(expectedRequestCount);
        assertThat(getQuotas().snapshot("llm", "research").limits().get(0).used())
                .isEqualTo(expectedRequestCount);
        assertThat(getQuotas().stats("llm").admitted(Priority.LOW) - initialLowPriorityCount)
                .isEqualTo(expectedRequestCount);
    }

    public double getUsedAmount(String quota, String unit) {
        return getUsedAmount(getQuotas(), quota, unit);
    }

    public static double getUsedAmount(Quotas quotas, String quota, String unit) {
        return quotas.snapshot(quota).total().stream()
                .filter(limitUsage -> limitUsage.unit().equals(unit))
                .findFirst()
                .orElseThrow()
                .used();
    }

    private long getAdmittedCount() {
        return Stream.of(Priority.values())
                        .mapToLong(getQuotas().stats("budget")::admitted)
                        .sum()
                - initialAdmittedCount;
    }

    private long getRefusedCount() {
        return Stream.of(QuotaExceededException.Reason.values())
                .mapToLong(reason -> getQuotas().stats("budget").refused(Priority.NORMAL, reason))
                .sum();
    }
}
