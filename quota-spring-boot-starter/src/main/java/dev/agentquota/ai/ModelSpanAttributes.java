package dev.agentquota.ai;

import dev.agentquota.Caller;
import dev.agentquota.llm.internal.meter.ModelCall;
import dev.agentquota.llm.internal.meter.ModelCallOutcome;
import dev.agentquota.llm.internal.meter.ModelMeter;
import io.micrometer.common.KeyValue;
import io.micrometer.observation.Observation;
import io.micrometer.observation.ObservationFilter;
import io.micrometer.observation.ObservationHandler;
import io.micrometer.observation.ObservationRegistry;
import java.math.BigDecimal;
import java.math.RoundingMode;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;
import org.springframework.util.ClassUtils;

/**
 * Adds the caller, the wait and the cost to the observation of a model request: Spring AI's, or else that of Spring's HTTP client.
 * All are high-cardinality values, so only spans receive them.
 *
 * <p>An observation may stop on another thread, so its context keeps the call's outcome, and the filter, which runs before any
 * handler stops, reads it.
 */
final class ModelSpanAttributes implements ObservationHandler<Observation.Context>, ObservationFilter {
    private static final int COST_SCALE = 9;

    private static final String MODEL_CONTEXT = "org.springframework.ai.model.observation.ModelObservationContext";

    // Each library is optional.
    private static final Predicate<Object> IS_MODEL_CONTEXT = createTypeTest(MODEL_CONTEXT);
    private static final Predicate<Object> IS_CHAT_CONTEXT =
            createTypeTest("org.springframework.ai.chat.observation.ChatModelObservationContext");
    private static final Predicate<Object> IS_HTTP_CONTEXT = createTypeTest(
                    "org.springframework.http.client.observation.ClientRequestObservationContext")
            .or(createTypeTest("org.springframework.web.reactive.function.client.ClientRequestObservationContext"));

    private static Predicate<Object> createTypeTest(String className) {
        ClassLoader classLoader = ModelSpanAttributes.class.getClassLoader();
        return ClassUtils.isPresent(className, classLoader)
                ? ClassUtils.resolveClassName(className, classLoader)::isInstance
                : _ -> false;
    }

    static void register(ObservationRegistry registry, ModelMeter meter) {
        if (!registry.isNoop()
                && (!meter.hasNoQuotas()
                        || ClassUtils.isPresent(MODEL_CONTEXT, ModelSpanAttributes.class.getClassLoader()))) {
            ModelSpanAttributes attributes = new ModelSpanAttributes();
            registry.observationConfig().observationHandler(attributes).observationFilter(attributes);
            meter.setSpanBinder(call -> bindCall(registry.getCurrentObservation(), call));
        }
    }

    /** Binds a call that no chat model has made. The retries within one observation share its outcome. */
    private static ModelCall bindCall(@Nullable Observation current, ModelCall call) {
        Observation.Context context = current == null ? null : current.getContext();
        if (context == null || !IS_HTTP_CONTEXT.or(IS_MODEL_CONTEXT).test(context)) {
            return call;
        }
        if (context.getParentObservation() instanceof Observation parent
                && IS_MODEL_CONTEXT.test(parent.getContext())
                && IS_HTTP_CONTEXT.test(context)) {
            context = parent.getContext();
        }
        addCaller(context, call.getCaller());
        return call.withOutcome(context.computeIfAbsent(ModelCallOutcome.class, _ -> new ModelCallOutcome()));
    }

    @Override
    public boolean supportsContext(Observation.Context context) {
        return IS_MODEL_CONTEXT.test(context);
    }

    @Override
    public void onStart(Observation.Context context) {
        ModelCall call = ModelCall.getCurrent();
        addCaller(context, call.getCaller());
        ModelCallOutcome outcome = call.getOutcome();
        if (outcome != null && IS_CHAT_CONTEXT.test(context)) {
            context.put(ModelCallOutcome.class, outcome);
        }
    }

    private static void addCaller(Observation.Context context, Caller caller) {
        addAttribute(context, "agent.tenant", caller.tenant());
        addAttribute(context, "agent.name", caller.agent());
        addAttribute(context, "agent.run", caller.run());
    }

    @Override
    public Observation.Context map(Observation.Context context) {
        ModelCallOutcome outcome = context.get(ModelCallOutcome.class);
        if (outcome != null) {
            Double costUsd = outcome.getCostUsd();
            addAttribute(context, "agent.quota.wait.ms", Long.toString(outcome.getWaitMicros() / 1000));
            addAttribute(context, "agent.quota.cost.usd", costUsd == null ? null : formatCost(costUsd));
            addAttribute(context, "agent.quota.reservation.id", outcome.getReservationId());
        }
        return context;
    }

    private static String formatCost(double usd) {
        return BigDecimal.valueOf(usd)
                .setScale(COST_SCALE, RoundingMode.HALF_EVEN)
                .stripTrailingZeros()
                .toPlainString();
    }

    private static void addAttribute(Observation.Context context, String name, @Nullable String value) {
        if (value != null) {
            context.addHighCardinalityKeyValue(KeyValue.of(name, value));
        }
    }
}
