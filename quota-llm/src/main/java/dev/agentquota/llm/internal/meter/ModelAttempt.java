package dev.agentquota.llm.internal.meter;

import dev.agentquota.Permit;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Scope;
import dev.agentquota.TimeSource;
import dev.agentquota.llm.internal.finalanswer.FinalRequest;
import dev.agentquota.llm.internal.finalanswer.ToolLoopRequest;
import dev.agentquota.llm.internal.wire.HeaderLookup;
import dev.agentquota.llm.internal.wire.ModelEndpoint;
import dev.agentquota.llm.internal.wire.ModelOperation;
import dev.agentquota.llm.internal.wire.ModelRequest;
import dev.agentquota.llm.internal.wire.RateLimitHeaders;
import dev.agentquota.llm.internal.wire.RepeatableBody;
import dev.agentquota.llm.internal.wire.ResponseReport;
import dev.agentquota.spi.CallTiming;
import dev.agentquota.spi.ProviderResponseException;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.function.BooleanSupplier;
import java.util.function.Predicate;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/**
 * One transmission of a request, from admission to settlement. Its {@link AttemptSettler} settles it once, at the first {@code settle} method
 * that any thread calls.
 *
 * <p>A request may pass through several metering layers, such as a model and its HTTP client. The lowest layer has the
 * most information, so it takes over the permit of the upper layer's attempt. Settling the upper attempt then has no
 * effect.
 */
public final class ModelAttempt {
    final ModelMeter meter;
    private final ModelCall call;
    /** One plan for each route that can serve the request. Admission selects one. */
    private volatile List<AttemptPlan> candidatePlans;

    private volatile AttemptPlan plan;

    /**
     * The quotas that several routes are charged to. The failure of one route is not reported to them. Null if the
     * request has one route.
     */
    private final @Nullable Set<String> sharedQuotas;

    /** Whether an upper layer has already applied the route to the request. */
    private final boolean routedByUpperLayer;

    /** Whether the client resends the same bytes, so that the attempt must keep its plan. */
    private boolean isResend;

    /** Whether the request has the application's own API key. */
    private volatile BooleanSupplier configuredKeyTest = () -> true;

    private final AttemptSettler settler;

    private volatile boolean isStreamed;

    /** Whether this layer must plan the attempt again when its upload names a model. */
    private volatile boolean awaitsModel;

    /** Null unless the request may become the final one of a tool loop. */
    private volatile @Nullable FinalAnswerPlanner finalAnswerPlanner;

    /** Whether the response has started. A later request on the same thread is then a new request. */
    private volatile boolean responseStarted;

    /**
     * @param upperAttempt the attempt of an upper layer that has already applied the route, or null
     */
    ModelAttempt(
            ModelMeter meter, ModelCall call, List<AttemptPlan> candidatePlans, @Nullable ModelAttempt upperAttempt) {
        this(
                meter,
                call,
                candidatePlans,
                upperAttempt != null ? upperAttempt.sharedQuotas : findSharedQuotas(candidatePlans),
                upperAttempt != null);
        if (upperAttempt != null) {
            configuredKeyTest = upperAttempt.configuredKeyTest;
        }
    }

    private ModelAttempt(
            ModelMeter meter,
            ModelCall call,
            List<AttemptPlan> candidatePlans,
            @Nullable Set<String> sharedQuotas,
            boolean routedByUpperLayer) {
        this.meter = meter;
        this.call = call;
        this.candidatePlans = candidatePlans;
        this.sharedQuotas = sharedQuotas;
        this.routedByUpperLayer = routedByUpperLayer;
        plan = candidatePlans.get(0);
        settler = new AttemptSettler(this, meter, call);
        settler.requestRefundable = plan.provisional();
    }

    private static @Nullable Set<String> findSharedQuotas(List<AttemptPlan> candidatePlans) {
        if (candidatePlans.size() == 1) {
            return null;
        }
        Set<String> seenQuotas = new HashSet<>();
        return candidatePlans.stream()
                .flatMap(candidate -> candidate.quotas().stream())
                .filter(name -> !seenQuotas.add(name))
                .collect(Collectors.toSet());
    }

    /** Creates another attempt for the same request, which its client is about to resend. */
    public ModelAttempt createResendAttempt() {
        ModelAttempt resendAttempt = new ModelAttempt(meter, call, candidatePlans, sharedQuotas, routedByUpperLayer);
        resendAttempt.plan = plan;
        resendAttempt.isResend = true;
        resendAttempt.finalAnswerPlanner = finalAnswerPlanner;
        resendAttempt.isStreamed = isStreamed;
        resendAttempt.configuredKeyTest = configuredKeyTest;
        return resendAttempt;
    }

    /** Creates an attempt on the remaining routes if this one's {@link FailureKind} allows it. Otherwise returns null. */
    public @Nullable ModelAttempt createFailoverAttempt() {
        FailureKind failure = settler.outcome.get();
        if (failure == null || !failure.allowsFailover || candidatePlans.size() == 1 || call.isCancelled()) {
            return null;
        }
        List<AttemptPlan> remainingPlans = candidatePlans.stream()
                .filter(candidate -> !candidate.route().equals(plan.route()))
                .toList();
        ModelAttempt nextAttempt = new ModelAttempt(meter, call, remainingPlans, sharedQuotas, false);
        nextAttempt.configuredKeyTest = configuredKeyTest;
        nextAttempt.finalAnswerPlanner = finalAnswerPlanner;
        nextAttempt.isStreamed = isStreamed;
        return nextAttempt;
    }

    /** Returns whether an alternative failed for a reason that says nothing about the request on its other routes. */
    public boolean isAlternativeAtFault() {
        FailureKind failure = settler.outcome.get();
        return !plan.route().isPrimary()
                && (failure == FailureKind.ACCOUNT_UNUSABLE || failure == FailureKind.REJECTED_BY_ALTERNATIVE);
    }

    /** Returns the provider's error response, or null if it sent none. */
    public @Nullable ProviderResponseException getRejection() {
        return settler.rejection;
    }

    public void setStreamed(boolean isStreamed) {
        this.isStreamed = isStreamed;
    }

    public void setKeyTest(BooleanSupplier configuredKeyTest) {
        this.configuredKeyTest = configuredKeyTest;
    }

    /** Leaves only the primary route, for a request that can be neither changed nor sent twice. */
    public void excludeAlternatives() {
        retainRoutes(ModelRoute::isPrimary);
    }

    /** Replaces the request with one whose body was read while it was sent. */
    public void reviseRequest(ModelRequest request) {
        plan = meter.getPlanner().revisePlan(plan, request);
    }

    /** Marks an upload whose model is unknown until its body is sent. Only the lowest metering layer waits for it. */
    public void expectModelInUpload() {
        awaitsModel = true;
        if (call.openAttempt != null) {
            call.openAttempt.awaitsModel = false;
        }
    }

    public boolean awaitsModel() {
        return awaitsModel;
    }

    /**
     * Plans the attempt for the model that its upload has named. Returns whether that adds quotas, so that the attempt must be
     * admitted again.
     *
     * @throws IllegalArgumentException if a quota limits {@code usd} and the model has no price
     */
    public boolean replanUpload(ModelRequest request, HeaderLookup headers) {
        awaitsModel = false;
        ModelAttempt replanned = meter.createAttempt(call.detach(plan.caller()), request, headers);
        if (replanned == null || !replanned.plan.route().isPrimary()) {
            return false;
        }
        boolean addsQuotas = !plan.quotas().containsAll(replanned.plan.quotas());
        if (addsQuotas) {
            settler.resetPermit();
        }
        plan = replanned.plan;
        candidatePlans = List.of(plan);
        return addsQuotas;
    }

    public boolean hasAlternatives() {
        return candidatePlans.size() > 1;
    }

    /**
     * Excludes the alternatives with another API key or host, for a client that adds its own credentials in a lower
     * layer.
     */
    public void excludeOtherAccounts() {
        retainRoutes(route -> !route.changesAccount());
    }

    private void retainRoutes(Predicate<ModelRoute> filter) {
        List<AttemptPlan> retainedPlans = candidatePlans.stream()
                .filter(candidate -> filter.test(candidate.route()))
                .toList();
        if (!retainedPlans.isEmpty() && !routedByUpperLayer) {
            candidatePlans = retainedPlans;
        }
    }

    /** Returns the route to apply to the request after admission. */
    public ModelRoute getRoute() {
        return routedByUpperLayer ? ModelRoute.PRIMARY : plan.route();
    }

    AttemptPlan getPlan() {
        return plan;
    }

    /**
     * Returns whether a request that reaches a lower layer belongs to this attempt and has a route that the lower layer
     * must not change.
     */
    boolean hasFixedRoute() {
        return !responseStarted
                && !plan.provisional()
                && (sharedQuotas != null || !plan.route().isPrimary());
    }

    /** Returns the report that the layer which receives the response fills in. */
    public ResponseReport getReport() {
        return settler.report;
    }

    /**
     * Blocks until the attempt is admitted.
     *
     * @throws QuotaExceededException if the attempt is refused
     * @throws CancellationException if the call was cancelled during the wait
     */
    public void awaitAdmission() {
        if (needsPermit() && tryTakeOverPermit()) {
            planFinalAnswer(List.of(plan)).join();
        } else if (needsPermit()) {
            List<AttemptPlan> orderedPlans =
                    planFinalAnswer(orderPlans().join()).join();
            try (Scope waitTimer = startWaitTimer()) {
                acceptPermit(orderedPlans, meter.getQuotas().acquireNested(createQuotaRequest(orderedPlans)));
            }
        }
        startAttempt();
    }

    /** Adds the time until the result is closed to the call's outcome, if it has one. */
    private Scope startWaitTimer() {
        ModelCallOutcome outcome = call.getOutcome();
        if (outcome == null) {
            return () -> {};
        }
        TimeSource timeSource = meter.getQuotas().getTimeSource();
        long startMicros = timeSource.nowMicros();
        return () -> outcome.addWait(timeSource.nowMicros() - startMicros);
    }

    boolean needsPermit() {
        return !plan.quotas().isEmpty();
    }

    /** The non-blocking variant of {@link #awaitAdmission}. Cancelling the call removes the attempt from the queue. */
    public CompletableFuture<ModelAttempt> admitAsync() {
        if (!needsPermit() || tryTakeOverPermit()) {
            return planFinalAnswer(List.of(plan)).thenApply(_ -> startAttempt());
        }
        return orderPlans().thenCompose(this::planFinalAnswer).thenCompose(this::acquirePermitAsync);
    }

    private CompletableFuture<ModelAttempt> acquirePermitAsync(List<AttemptPlan> orderedPlans) {
        Scope waitTimer = startWaitTimer();
        CompletableFuture<Permit> permitFuture = meter.getQuotas().acquireAsync(createQuotaRequest(orderedPlans));
        if (!permitFuture.isDone()) {
            call.onCancel(() -> permitFuture.cancel(false));
        }
        return permitFuture.whenComplete((_, _) -> waitTimer.close()).thenApply(grantedPermit -> {
            acceptPermit(orderedPlans, grantedPermit);
            return startAttempt();
        });
    }

    private CompletableFuture<List<AttemptPlan>> orderPlans() {
        return isResend || candidatePlans.size() == 1
                ? CompletableFuture.completedFuture(isResend ? List.of(plan) : candidatePlans)
                : meter.getRouter().orderPlans(candidatePlans);
    }

    /** A resend has the bytes of the attempt before it, and so keeps that decision. */
    private CompletableFuture<List<AttemptPlan>> planFinalAnswer(List<AttemptPlan> plans) {
        FinalAnswerPlanner planner = finalAnswerPlanner;
        return planner == null || isResend ? CompletableFuture.completedFuture(plans) : planner.revisePlans(plans);
    }

    public boolean mayBecomeFinal() {
        return meter.getSettings().finalAnswer() && plan.request().operation() == ModelOperation.CHAT;
    }

    /** Lets admission make the request final, if {@code body} is that of a tool loop. */
    public void offerFinalAnswer(ModelEndpoint endpoint, RepeatableBody body) {
        ToolLoopRequest request = ToolLoopRequest.find(plan.caller(), endpoint, body);
        finalAnswerPlanner = request == null ? null : new FinalAnswerPlanner(meter, request);
    }

    /** Returns null unless admission has made the request final. */
    public @Nullable FinalRequest getFinalRequest() {
        FinalAnswerPlanner planner = finalAnswerPlanner;
        return planner == null ? null : planner.findFinalRequest(plan);
    }

    /** A predicted output is not part of the request, so it must not make the request too large. */
    private QuotaRequest createQuotaRequest(AttemptPlan candidate) {
        QuotaRequest quotaRequest = candidate.toQuotaRequest();
        return candidate.estimate().outputPredicted() && meter.getQuotas().exceedsCapacity(quotaRequest)
                ? candidate
                        .withEstimate(candidate.request(), candidate.estimate().withoutPrediction(), candidate.price())
                        .toQuotaRequest()
                : quotaRequest;
    }

    private QuotaRequest createQuotaRequest(List<AttemptPlan> orderedPlans) {
        QuotaRequest quotaRequest = createQuotaRequest(orderedPlans.getFirst());
        for (int i = 1; i < orderedPlans.size(); i++) {
            quotaRequest = quotaRequest.or(
                    createQuotaRequest(orderedPlans.get(i)),
                    orderedPlans.get(i).route().alternative().afterWaiting());
        }
        return quotaRequest;
    }

    private void acceptPermit(List<AttemptPlan> orderedPlans, Permit grantedPermit) {
        plan = orderedPlans.get(grantedPermit.choice());
        settler.permit.set(grantedPermit);
        if (sharedQuotas != null) {
            meter.getRouter().recordSelection(plan);
        }
    }

    private ModelAttempt startAttempt() {
        // An upload may have failed while it waited to be admitted again.
        if (call.isCancelled() || settler.outcome.get() != null) {
            settleUnsent();
            throw new CancellationException();
        }
        if (tracksReferences()) {
            settler.report.collectAccountReferences();
        }
        FinalRequest finalRequest = getFinalRequest();
        if (finalRequest != null) {
            finalRequest.recordAdmission();
        }
        Permit heldPermit = settler.permit.get();
        if (heldPermit != null) {
            settler.report.getTimings().start(CallTiming.of(heldPermit), isStreamed);
            ModelCallOutcome outcome = call.getOutcome();
            if (outcome != null) {
                outcome.setReservationId(heldPermit.getReservationId());
            }
        }
        call.onCancel(this::settleCancelled);
        return this;
    }

    private boolean tryTakeOverPermit() {
        ModelAttempt upperAttempt = call.openAttempt;
        if (upperAttempt == null
                || upperAttempt.responseStarted
                || !meter.canMergeWith(upperAttempt.meter)
                || !upperAttempt.plan.mayMatchRequest(plan)) {
            return false;
        }
        AttemptPlan coveredPlan = (isResend ? List.of(plan) : candidatePlans)
                .stream().filter(upperAttempt.plan::coversPlan).findFirst().orElse(null);
        if (coveredPlan == null) {
            upperAttempt.settleUnsent();
            return false;
        }
        Permit transferredPermit = upperAttempt.settler.permit.getAndSet(null);
        if (transferredPermit != null) {
            plan = coveredPlan;
            settler.requestRefundable = upperAttempt.settler.requestRefundable;
            settler.permit.set(transferredPermit);
        }
        return transferredPermit != null;
    }

    /** Returns whether a later request that refers to this response could be sent to another account. */
    boolean tracksReferences() {
        return !plan.route().isPrimary() || sharedQuotas != null;
    }

    boolean hasConfiguredKey() {
        return configuredKeyTest.getAsBoolean();
    }

    boolean hasResponseStarted() {
        return responseStarted;
    }

    public void onResponseStarted() {
        responseStarted = true;
    }

    /** Applies the rate limits that the provider reported. */
    public void reportRateLimits(List<RateLimitHeaders.ReportedLimit> rateLimits) {
        meter.reportRateLimits(plan, getRouteSpecificQuotas(), rateLimits);
    }

    Set<String> getRouteSpecificQuotas() {
        if (sharedQuotas == null) {
            return plan.quotas();
        }
        Set<String> routeQuotas = new HashSet<>(plan.quotas());
        routeQuotas.removeAll(sharedQuotas);
        return routeQuotas;
    }

    public void settleUnsent() {
        settler.settleUnsent();
    }

    public void settleCompleted() {
        settler.settleCompleted();
    }

    public void settleRejected(ProviderResponseException response) {
        settler.settleRejected(response, response);
    }

    public void settleFailed(Throwable error) {
        settler.settleFailed(error);
    }

    public void settleCancelled() {
        settler.settleCancelled();
    }
}
