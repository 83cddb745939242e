package dev.agentquota.aop.intercept;

import dev.agentquota.Permit;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.QuotaRequest;
import dev.agentquota.aop.expression.CompiledExpression;
import dev.agentquota.aop.expression.ExpressionValueConverter;
import dev.agentquota.aop.model.MethodDeclaration;
import dev.agentquota.spi.QuotaIntegration;
import dev.agentquota.spi.Settlement;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.IntToDoubleFunction;
import java.util.stream.Stream;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.jspecify.annotations.Nullable;

/** Binds one method to its quotas: builds the quota request of each invocation and settles its actual cost. */
public final class MethodQuotaBinding {
    private static final Log LOG = LogFactory.getLog(MethodQuotaBinding.class);

    /** The expression for the actual cost in one unit. */
    public record ActualCost(String unit, CompiledExpression expression) {}

    /** The expressions for the amount that a call reserves in one unit. */
    public record EstimatedCost(
            String unit,
            CompiledExpression expected,
            @Nullable CompiledExpression atMost) {
        private boolean isConstant() {
            return expected instanceof CompiledExpression.Constant
                    && (atMost == null || atMost instanceof CompiledExpression.Constant);
        }

        private QuotaRequest addToRequest(QuotaRequest request, @Nullable Object[] arguments) {
            double estimate = ExpressionValueConverter.toAmount(expected.evaluate(arguments, null));
            return request.cost(
                    unit,
                    estimate,
                    atMost == null ? estimate : ExpressionValueConverter.toAmount(atMost.evaluate(arguments, null)));
        }
    }

    /** Builds the request for one quota from a constant base request and the key and costs of each invocation. */
    public static final class RequestTemplate {
        private static final int REQUEST_CACHE_SIZE = 256;

        private record CachedRequest(String key, QuotaRequest request) {}

        private final String quota;
        private final QuotaRequest baseRequest;
        private final @Nullable CompiledExpression keyExpression;
        private final EstimatedCost[] estimates;

        /**
         * Requests for recently used keys, because a reused request is decided faster. Unsynchronized access is safe
         * because the entries are immutable.
         */
        private final @Nullable CachedRequest[] requestCache;

        public RequestTemplate(
                String quota,
                QuotaRequest request,
                @Nullable CompiledExpression keyExpression,
                List<EstimatedCost> estimates) {
            List<EstimatedCost> variableEstimates = new ArrayList<>();
            for (EstimatedCost estimate : estimates) {
                if (estimate.isConstant()) {
                    request = estimate.addToRequest(request, new Object[0]);
                } else {
                    variableEstimates.add(estimate);
                }
            }
            this.quota = quota;
            this.baseRequest = keyExpression instanceof CompiledExpression.Constant constant
                    ? request.key(ExpressionValueConverter.toName(constant.value()))
                    : request;
            this.keyExpression = keyExpression instanceof CompiledExpression.Constant ? null : keyExpression;
            this.estimates = variableEstimates.toArray(EstimatedCost[]::new);
            this.requestCache = new CachedRequest
                    [this.keyExpression != null && variableEstimates.isEmpty() ? REQUEST_CACHE_SIZE : 0];
        }

        private QuotaRequest createRequest(@Nullable Object[] arguments) {
            QuotaRequest request = keyExpression == null
                    ? baseRequest
                    : getRequestForKey(ExpressionValueConverter.toName(keyExpression.evaluate(arguments, null)));
            for (EstimatedCost estimate : estimates) {
                request = estimate.addToRequest(request, arguments);
            }
            return request;
        }

        private QuotaRequest getRequestForKey(@Nullable String key) {
            if (key == null || requestCache.length == 0) {
                return baseRequest.key(key);
            }
            int index = key.hashCode() & (REQUEST_CACHE_SIZE - 1);
            CachedRequest cached = requestCache[index];
            if (cached == null || !cached.key.equals(key)) {
                cached = new CachedRequest(key, baseRequest.key(key));
                requestCache[index] = cached;
            }
            return cached.request;
        }
    }

    private final MethodDeclaration declaration;
    private final QuotaIntegrationProvider integrationProvider;
    private final RequestTemplate[] templates;
    private final ActualCost[] actualCosts;
    private final boolean hasFallback;
    private final @Nullable QuotaRequest constantRequest;
    private final AtomicBoolean warningLogged = new AtomicBoolean();
    private volatile boolean concurrencyChecked;

    public MethodQuotaBinding(
            MethodDeclaration declaration,
            QuotaIntegrationProvider integrationProvider,
            List<RequestTemplate> templates,
            List<ActualCost> actualCosts,
            boolean hasFallback) {
        this.declaration = declaration;
        this.integrationProvider = integrationProvider;
        this.templates = templates.toArray(RequestTemplate[]::new);
        this.actualCosts = actualCosts.toArray(ActualCost[]::new);
        this.hasFallback = hasFallback;
        this.constantRequest = templates.stream()
                        .allMatch(template -> template.keyExpression == null && template.estimates.length == 0)
                ? combineRequests(new Object[0])
                : null;
    }

    QuotaIntegration getIntegration() {
        return integrationProvider.getIntegration();
    }

    QuotaRequest getRequest(@Nullable Object[] arguments) {
        return constantRequest != null ? constantRequest : combineRequests(arguments);
    }

    private QuotaRequest combineRequests(@Nullable Object[] arguments) {
        QuotaRequest request = createRequest(templates[0], arguments);
        for (int i = 1; i < templates.length; i++) {
            request = request.and(createRequest(templates[i], arguments));
        }
        return request;
    }

    /** On a quota in shadow mode, a failing key or cost expression must not fail the call. */
    private QuotaRequest createRequest(RequestTemplate template, @Nullable Object[] arguments) {
        try {
            return template.createRequest(arguments);
        } catch (RuntimeException e) {
            if (!getIntegration().isInShadowMode(template.quota)) {
                throw e;
            }
            if (!warningLogged.getAndSet(true)) {
                LOG.warn(
                        declaration + ": a key or cost expression failed. Unless quota '" + template.quota
                                + "' is in shadow mode, such a call fails",
                        e);
            }
            return template.baseRequest;
        }
    }

    boolean hasFallback() {
        return hasFallback;
    }

    /** Returns the error to propagate after a failed admission. A refusal is wrapped if the method has a fallback. */
    Throwable wrapAdmissionError(Throwable error) {
        return hasFallback && error instanceof QuotaExceededException refusal
                ? new FallbackInvoker.FallbackSignal(refusal)
                : error;
    }

    /**
     * Fails if a quota limits concurrency, because the completion of {@code returnType} cannot be observed. Rate limits
     * are unaffected: they are charged when the call starts.
     */
    public void checkNoConcurrencyLimit(Class<?> returnType) {
        if (!concurrencyChecked) {
            Stream.of(templates)
                    .forEach(template ->
                            integrationProvider.forbidConcurrencyLimit(template.quota, declaration, returnType));
            concurrencyChecked = true;
        }
    }

    /** Settles a call that has a single result. */
    void settle(Permit permit, @Nullable Object[] arguments, @Nullable Object result) {
        settleUnits(permit, i -> evaluateUsage(actualCosts[i], arguments, result, result != null));
    }

    /** Settles the known amounts in one write, so that the call has one usage record. */
    private void settleUnits(Permit permit, IntToDoubleFunction amountAt) {
        if (actualCosts.length == 1) {
            permit.settle(actualCosts[0].unit, amountAt.applyAsDouble(0));
        } else if (actualCosts.length > 1) {
            List<Settlement> settlements = new ArrayList<>();
            for (int i = 0; i < actualCosts.length; i++) {
                double amount = amountAt.applyAsDouble(i);
                if (amount >= 0 && Double.isFinite(amount)) {
                    settlements.add(new Settlement(actualCosts[i].unit, amount, amount));
                }
            }

            getIntegration().settle(permit, settlements.toArray(Settlement[]::new));
        }
    }

    /** Creates a tracker for the usage that the elements of a stream report. */
    StreamUsage createStreamUsage(@Nullable Object[] arguments) {
        return new StreamUsage(arguments);
    }

    /** Tracks the last positive amount in each unit. */
    final class StreamUsage {
        private final @Nullable Object[] arguments;
        private final double[] amounts = new double[actualCosts.length];

        private StreamUsage(@Nullable Object[] arguments) {
            this.arguments = arguments;
        }

        void recordElement(Object element) {
            for (int i = 0; i < amounts.length; i++) {
                double amount = evaluateUsage(actualCosts[i], arguments, element, false);
                if (amount > 0) {
                    amounts[i] = amount;
                }
            }
        }

        void settle(Permit permit) {
            settleUnits(permit, i -> amounts[i] > 0 ? amounts[i] : Double.NaN);
        }
    }

    /**
     * Returns NaN if the expression fails: the work is already done, so the failure must not discard the caller's
     * result.
     */
    private double evaluateUsage(
            ActualCost actualCost, @Nullable Object[] arguments, @Nullable Object result, boolean warnOnFailure) {
        try {
            return ExpressionValueConverter.toAmount(actualCost.expression.evaluate(arguments, result));
        } catch (RuntimeException e) {
            if (warnOnFailure && !warningLogged.getAndSet(true)) {
                LOG.warn(
                        declaration + ": the 'actual' expression for unit=" + actualCost.unit
                                + " failed; charging the estimate",
                        e);
            }
            return Double.NaN;
        }
    }
}
