package dev.agentquota.web.reactive;

import static java.util.Objects.requireNonNull;

import dev.agentquota.Caller;
import dev.agentquota.Permit;
import dev.agentquota.QuotaSnapshot.Use;
import dev.agentquota.Quotas;
import dev.agentquota.spi.QuotaIntegration;
import dev.agentquota.spi.SharedPermit;
import dev.agentquota.web.ReactiveCallerResolver;
import dev.agentquota.web.rule.BadKeyException;
import dev.agentquota.web.rule.HttpCall;
import dev.agentquota.web.rule.HttpFailureClassifier;
import dev.agentquota.web.rule.HttpRequestInfo;
import dev.agentquota.web.rule.PathRule;
import dev.agentquota.web.rule.PathRules;
import dev.agentquota.web.rule.RateLimitHeaderWriter;
import dev.agentquota.web.rule.RequestKeyExtractor;
import java.net.InetSocketAddress;
import java.security.Principal;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Function;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;
import org.springframework.core.Ordered;
import org.springframework.http.HttpStatusCode;
import org.springframework.http.server.reactive.ServerHttpRequest;
import org.springframework.web.cors.reactive.CorsUtils;
import org.springframework.web.server.ServerWebExchange;
import org.springframework.web.server.WebFilter;
import org.springframework.web.server.WebFilterChain;
import reactor.core.publisher.Mono;

/** Applies path rules on WebFlux. It is the last filter, so it sees the same principal and path as the handlers. */
final class PathRuleWebFilter implements WebFilter, Ordered {
    private final Quotas quotas;
    private final PathRules rules;
    private final @Nullable ReactiveCallerResolver resolver;
    private final Predicate<ServerWebExchange> isActuator;
    private final ReactiveAdviceInvoker adviceInvoker;

    PathRuleWebFilter(
            Quotas quotas,
            PathRules rules,
            @Nullable ReactiveCallerResolver resolver,
            Predicate<ServerWebExchange> isActuator,
            ReactiveAdviceInvoker adviceInvoker) {
        this.quotas = quotas;
        this.rules = rules;
        this.resolver = resolver;
        this.isActuator = isActuator;
        this.adviceInvoker = adviceInvoker;
    }

    @Override
    public int getOrder() {
        return LOWEST_PRECEDENCE;
    }

    @Override
    public Mono<Void> filter(ServerWebExchange exchange, WebFilterChain chain) {
        if (rules.isInactive()) {
            return chain.filter(exchange);
        }
        ServerHttpRequest request = exchange.getRequest();
        List<PathRule> matchedRules = rules.findMatchingRules(request.getPath().pathWithinApplication(), List.of());
        if ((matchedRules.isEmpty() && resolver == null)
                || CorsUtils.isPreFlightRequest(request)
                || isActuator.test(exchange)) {
            return chain.filter(exchange);
        }
        return resolveCaller(exchange)
                .flatMap(resolvedCaller -> loadRequestInfo(exchange, matchedRules)
                        .flatMap(requestInfo -> Mono.deferContextual(context -> {
                            Caller outerCaller =
                                    context.<Caller>getOrEmpty(Caller.class).orElse(Caller.none());
                            return matchedRules.isEmpty()
                                    ? proceedWithCaller(
                                            exchange,
                                            chain,
                                            HttpCall.checkKeyLengths(resolvedCaller)
                                                    .mergeWithOuter(outerCaller))
                                    : admitRequest(
                                            exchange,
                                            chain,
                                            HttpCall.of(matchedRules, requestInfo, resolvedCaller, outerCaller));
                        })))
                .onErrorResume(BadKeyException.class, keyError -> adviceInvoker.handleRefusal(exchange, keyError));
    }

    private Mono<Caller> resolveCaller(ServerWebExchange exchange) {
        return resolver == null
                ? Mono.just(Caller.none())
                : resolver.resolve(exchange).defaultIfEmpty(Caller.none());
    }

    /** Resolving the principal may load a session, so it is done only if a rule needs it. */
    private static Mono<HttpRequestInfo> loadRequestInfo(ServerWebExchange exchange, List<PathRule> matchedRules) {
        HttpRequestInfo anonymous = createRequestInfo(exchange.getRequest(), null);
        for (PathRule rule : matchedRules) {
            if (rule.keyExtractor() instanceof RequestKeyExtractor.User) {
                return exchange.<Principal>getPrincipal()
                        .map(user -> createRequestInfo(exchange.getRequest(), user))
                        .defaultIfEmpty(anonymous);
            }
        }
        return Mono.just(anonymous);
    }

    private static HttpRequestInfo createRequestInfo(ServerHttpRequest request, @Nullable Principal user) {
        return new HttpRequestInfo(
                () -> formatAddress(request.getRemoteAddress()), () -> user, request.getHeaders()::getFirst);
    }

    /** A forwarded address is unresolved; this never triggers a DNS lookup. */
    private static @Nullable String formatAddress(@Nullable InetSocketAddress remoteAddress) {
        if (remoteAddress == null) {
            return null;
        }
        return remoteAddress.isUnresolved()
                ? remoteAddress.getHostString()
                : remoteAddress.getAddress().getHostAddress();
    }

    private Mono<Void> admitRequest(ServerWebExchange exchange, WebFilterChain chain, HttpCall call) {
        AtomicReference<@Nullable SharedPermit> sharedPermit = new AtomicReference<>();
        return Mono.using(
                () -> acquirePermit(call),
                admission -> Mono.fromFuture(
                                admission.handle((permit, refusal) -> refusal == null
                                        ? proceedWithPermit(
                                                exchange,
                                                chain,
                                                call,
                                                permit,
                                                getSharedPermit(sharedPermit, call, permit))
                                        : handleRefusal(exchange, call, refusal)),
                                true)
                        .flatMap(Function.identity()),
                // On any termination: cancel a waiting call, or close the permit even if it was granted concurrently.
                admission -> {
                    if (!admission.cancel(false) && !admission.isCompletedExceptionally()) {
                        getSharedPermit(sharedPermit, call, admission.join()).close();
                    }
                });
    }

    /** The admission may race with a cancellation, and both must get the same instance. */
    private SharedPermit getSharedPermit(
            AtomicReference<@Nullable SharedPermit> reference, HttpCall call, Permit permit) {
        return requireNonNull(reference.updateAndGet(existing -> existing != null
                ? existing
                : QuotaIntegration.of(quotas).sharePermit(permit, call.request(), call.caller())));
    }

    private CompletableFuture<Permit> acquirePermit(HttpCall call) {
        try {
            return quotas.acquireAsync(call.request());
        } catch (IllegalArgumentException e) {
            throw call.translateException(e);
        }
    }

    private Mono<Void> proceedWithPermit(
            ServerWebExchange exchange, WebFilterChain chain, HttpCall call, Permit permit, SharedPermit sharedPermit) {
        return Mono.defer(() -> {
                    boolean holdsSlot = HttpCall.holdsSlot(writeHeaders(exchange, call));
                    return proceedWithCaller(
                            holdsSlot ? closePermitAtResponseEnd(exchange, permit, sharedPermit) : exchange,
                            chain,
                            sharedPermit.getCaller());
                })
                .doOnError(error -> reportFailure(permit, HttpFailureClassifier.classifyError(error)))
                .doOnSuccess(_ -> reportStatus(exchange, permit));
    }

    private static ServerWebExchange closePermitAtResponseEnd(
            ServerWebExchange exchange, Permit permit, SharedPermit sharedPermit) {
        Runnable close = () -> {
            reportStatus(exchange, permit);
            sharedPermit.close();
        };
        return exchange.mutate()
                .response(new EndNotifyingReactiveResponse(exchange.getResponse(), close))
                .build();
    }

    private static void reportStatus(ServerWebExchange exchange, Permit permit) {
        HttpStatusCode status = exchange.getResponse().getStatusCode();
        reportFailure(permit, status == null ? null : HttpFailureClassifier.classifyResponse(status.value(), null));
    }

    private Mono<Void> handleRefusal(ServerWebExchange exchange, HttpCall call, Throwable refusal) {
        return Mono.defer(() -> {
            writeHeaders(exchange, call);
            return adviceInvoker.handleRefusal(exchange, refusal);
        });
    }

    private List<Use> writeHeaders(ServerWebExchange exchange, HttpCall call) {
        List<Use> utilizations = QuotaIntegration.of(quotas).remaining(call.request());
        RateLimitHeaderWriter.writeHeaders(utilizations, exchange.getResponse().getHeaders()::set);
        return utilizations;
    }

    private static Mono<Void> proceedWithCaller(ServerWebExchange exchange, WebFilterChain chain, Caller caller) {
        return chain.filter(exchange).contextWrite(context -> context.put(Caller.class, caller));
    }

    private static void reportFailure(Permit permit, @Nullable Throwable failure) {
        if (failure != null) {
            permit.fail(failure);
        }
    }
}
