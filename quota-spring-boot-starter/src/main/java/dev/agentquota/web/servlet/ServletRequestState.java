package dev.agentquota.web.servlet;

import dev.agentquota.Caller;
import dev.agentquota.Permit;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.QuotaSnapshot.Use;
import dev.agentquota.Quotas;
import dev.agentquota.Scope;
import dev.agentquota.spi.QuotaIntegration;
import dev.agentquota.spi.SharedPermit;
import dev.agentquota.web.rule.HttpCall;
import dev.agentquota.web.rule.HttpFailureClassifier;
import dev.agentquota.web.rule.HttpRequestInfo;
import dev.agentquota.web.rule.PathRule;
import dev.agentquota.web.rule.RateLimitHeaderWriter;
import jakarta.servlet.AsyncEvent;
import jakarta.servlet.AsyncListener;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * The caller and permits of one request, across all its dispatches: a forward is nested in the dispatch that started
 * it, and an asynchronous dispatch follows on another thread. The container never runs them or the listener
 * concurrently.
 */
final class ServletRequestState implements AsyncListener {
    static final String ATTRIBUTE = ServletRequestState.class.getName();

    private final List<PathRule> appliedRules = new ArrayList<>(2);
    private final List<Permit> permits = new ArrayList<>(1);
    private final List<SharedPermit> sharedPermits = new ArrayList<>(1);
    private final Deque<Scope> dispatchScopes = new ArrayDeque<>(2);
    private final Caller resolvedCaller;
    private Caller caller;
    private @Nullable Throwable error;

    ServletRequestState(@Nullable Caller resolvedCaller) {
        this.resolvedCaller = resolvedCaller == null ? Caller.none() : resolvedCaller;
        this.caller = HttpCall.checkKeyLengths(this.resolvedCaller).mergeWithOuter(Caller.current());
    }

    /**
     * Records an error before it is handled, because the response may complete the request before Spring reports the
     * error.
     */
    static void recordError(HttpServletRequest request, Throwable error) {
        if (request.getAttribute(ATTRIBUTE) instanceof ServletRequestState state) {
            state.error = error;
        }
    }

    List<PathRule> getAppliedRules() {
        return appliedRules;
    }

    /** Blocks until the rules' quotas admit the request. */
    void admitRequest(List<PathRule> rules, Quotas quotas, HttpServletRequest request, HttpServletResponse response) {
        HttpRequestInfo requestInfo =
                new HttpRequestInfo(request::getRemoteAddr, request::getUserPrincipal, request::getHeader);
        // Recorded first, so that a handler can forward a refusal to a page under the same rule.
        appliedRules.addAll(rules);
        HttpCall call = HttpCall.of(rules, requestInfo, resolvedCaller, caller);
        try {
            permits.add(quotas.acquire(call.request()));
        } catch (QuotaExceededException refusal) {
            RateLimitHeaderWriter.writeHeaders(
                    QuotaIntegration.of(quotas).remaining(call.request()), response::setHeader);
            throw refusal;
        } catch (IllegalArgumentException e) {
            throw call.translateException(e);
        }
        sharedPermits.add(QuotaIntegration.of(quotas).sharePermit(permits.getLast(), call.request(), call.caller()));
        caller = sharedPermits.getLast().getCaller();
        try {
            List<Use> utilizations = QuotaIntegration.of(quotas).remaining(call.request());
            RateLimitHeaderWriter.writeHeaders(utilizations, response::setHeader);
            if (HttpCall.holdsSlot(utilizations)) {
                EndNotifyingServletResponse.setEndListener(request, () -> {
                    reportFailure(HttpFailureClassifier.classifyResponse(response.getStatus(), error));
                    releasePermits();
                });
            }
        } catch (RuntimeException | Error e) {
            releasePermits();
            throw e;
        }
    }

    /** Makes the caller and the permits current, so that a downstream annotated method re-enters the rule's slot. */
    void beginDispatch() {
        Deque<Scope> scopes = new ArrayDeque<>(2);
        scopes.push(caller.restore());
        permits.forEach(permit -> scopes.push(permit.makeCurrent()));
        dispatchScopes.push(() -> scopes.forEach(Scope::close));
    }

    /**
     * Ends a dispatch. The last one releases the permits, unless the response is still being written asynchronously.
     */
    void endDispatch(HttpServletRequest request, @Nullable Throwable failure) {
        Scope scope = dispatchScopes.poll();
        if (scope == null) {
            return;
        }
        scope.close();
        reportFailure(failure);
        if (dispatchScopes.isEmpty()) {
            if (request.isAsyncStarted()) {
                request.getAsyncContext().addListener(this);
            } else {
                releasePermits();
            }
        }
    }

    private void reportFailure(@Nullable Throwable failure) {
        if (failure != null) {
            permits.forEach(permit -> permit.fail(failure));
        }
    }

    private void releasePermits() {
        sharedPermits.forEach(SharedPermit::close);
    }

    @Override
    public void onComplete(AsyncEvent event) {
        releasePermits();
    }

    /** The container removes its listeners each time a request starts asynchronous processing again. */
    @Override
    public void onStartAsync(AsyncEvent event) {
        event.getAsyncContext().addListener(this);
    }

    @Override
    public void onTimeout(AsyncEvent event) {
        // onComplete follows.
    }

    @Override
    public void onError(AsyncEvent event) {
        // onComplete follows.
    }
}
