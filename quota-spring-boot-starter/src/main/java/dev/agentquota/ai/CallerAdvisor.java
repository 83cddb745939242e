package dev.agentquota.ai;

import com.github.benmanes.caffeine.cache.Cache;
import com.github.benmanes.caffeine.cache.Caffeine;
import dev.agentquota.Caller;
import dev.agentquota.Scope;
import dev.agentquota.ai.model.RunScopedToolCallback;
import dev.agentquota.llm.ModelQuotas;
import dev.agentquota.llm.internal.tool.ToolLimiter;
import dev.agentquota.llm.internal.tool.ToolLimiterRegistry;
import dev.agentquota.spi.CallerContext;
import dev.agentquota.support.ReactorCaller;
import java.util.Arrays;
import java.util.List;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;
import org.springframework.ai.chat.client.ChatClientRequest;
import org.springframework.ai.chat.client.ChatClientResponse;
import org.springframework.ai.chat.client.advisor.api.CallAdvisor;
import org.springframework.ai.chat.client.advisor.api.CallAdvisorChain;
import org.springframework.ai.chat.client.advisor.api.StreamAdvisor;
import org.springframework.ai.chat.client.advisor.api.StreamAdvisorChain;
import reactor.core.publisher.Flux;
import reactor.util.context.ContextView;

/**
 * The first advisor in the chain. It starts a run for each call that is not already in one. A stream's caller is stored
 * in the Reactor context, because tools and chat memory switch threads.
 */
final class CallerAdvisor implements CallAdvisor, StreamAdvisor {

    static {
        ReactorCaller.installHook();
    }

    /** The caller of a stream's first subscription, before and after a run was assigned. */
    private record FirstSubscription(Caller subscriberCaller, Caller runCaller) {}

    private static final Cache<StreamAdvisorChain, FirstSubscription> FIRST_SUBSCRIPTIONS =
            Caffeine.newBuilder().weakKeys().executor(Runnable::run).build();

    private final @Nullable ToolLimiter toolLimiter;

    /** Applies the tool limits of the application context that has {@code models}, if any. */
    CallerAdvisor(ModelQuotas models) {
        toolLimiter = ToolLimiterRegistry.findLimiter(models);
    }

    /**
     * Restores the caller and run of the first subscription on a resubscription, which skips this advisor and may occur
     * on the client's thread.
     */
    static <T> Flux<T> restoreCaller(StreamAdvisorChain chain, Flux<T> stream) {
        return FIRST_SUBSCRIPTIONS.getIfPresent(chain) == null ? stream : subscribeInRun(chain, caller -> stream);
    }

    private static <T> Flux<T> subscribeInRun(StreamAdvisorChain chain, Function<Caller, Flux<T>> streamFactory) {
        return Flux.deferContextual(context -> {
            Caller subscriberCaller = resolveCaller(context);
            FirstSubscription first = FIRST_SUBSCRIPTIONS.get(
                    chain,
                    _ -> new FirstSubscription(subscriberCaller, CallerContext.withImplicitRun(subscriberCaller)));
            Caller caller = CallerContext.isEmpty(subscriberCaller)
                            || getCallerFields(subscriberCaller).equals(getCallerFields(first.subscriberCaller))
                    ? first.runCaller
                    : CallerContext.withImplicitRun(subscriberCaller);
            return ReactorCaller.subscribeAs(caller, subscriberCaller, streamFactory.apply(caller));
        });
    }

    /**
     * Callers are compared by their fields, because {@code contextWrite} creates a new instance for each subscription.
     */
    private static List<@Nullable Object> getCallerFields(Caller caller) {
        return Arrays.asList(
                caller.agent(),
                caller.tenant(),
                caller.user(),
                caller.tier(),
                caller.priority(),
                caller.maxWait(),
                caller.run());
    }

    private static Caller resolveCaller(ContextView context) {
        return context.<Caller>getOrEmpty(Caller.class).orElseGet(() -> ReactorCaller.getSubscriberCaller(context));
    }

    @Override
    public Flux<ChatClientResponse> adviseStream(ChatClientRequest request, StreamAdvisorChain chain) {
        return subscribeInRun(chain, caller -> chain.nextStream(wrapTools(request, caller)));
    }

    @Override
    public ChatClientResponse adviseCall(ChatClientRequest request, CallAdvisorChain chain) {
        boolean startsRun = Caller.current().run() == null;
        try (Scope _ = CallerContext.enterImplicitRun(Caller.none())) {
            try {
                return chain.nextCall(wrapTools(request, Caller.none()));
            } finally {
                if (startsRun) {
                    Caller.current().endRun();
                }
            }
        }
    }

    private ChatClientRequest wrapTools(ChatClientRequest request, Caller caller) {
        return new ChatClientRequest(
                RunScopedToolCallback.wrapTools(request.prompt(), caller, toolLimiter), request.context());
    }

    @Override
    public String getName() {
        return "Agent Quota caller";
    }

    @Override
    public int getOrder() {
        return HIGHEST_PRECEDENCE;
    }
}
