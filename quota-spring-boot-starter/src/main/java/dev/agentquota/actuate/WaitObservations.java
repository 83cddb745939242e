package dev.agentquota.actuate;

import dev.agentquota.Priority;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.QuotaListener;
import dev.agentquota.QuotasBuilder;
import dev.agentquota.autoconfigure.QuotasCustomizer;
import dev.agentquota.spi.CallWaitListener;
import io.micrometer.observation.Observation;
import io.micrometer.observation.ObservationRegistry;
import java.util.Locale;
import org.jspecify.annotations.Nullable;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.beans.factory.SmartInitializingSingleton;

/** Records each wait as an observation, which produces a span in the caller's trace and a timer sample. */
final class WaitObservations implements QuotasCustomizer, SmartInitializingSingleton {
    private final ObjectProvider<ObservationRegistry> registries;
    private volatile ObservationRegistry registry = ObservationRegistry.NOOP;

    WaitObservations(ObjectProvider<ObservationRegistry> registries) {
        this.registries = registries;
    }

    /** Resolves the registry late, because the quotas can be built before its handlers are registered. */
    @Override
    public void afterSingletonsInstantiated() {
        registry = registries.getIfUnique(() -> ObservationRegistry.NOOP);
        if (!registry.isNoop()) {
            registry.observationConfig().observationHandler(new RunIdObservationHandler());
        }
    }

    @Override
    public void customize(QuotasBuilder builder) {
        builder.waitListener((CallWaitListener) this::onWait);
    }

    private QuotaListener onWait(String quota, @Nullable String key, Priority priority) {
        Observation observation = Observation.createNotStarted("agent.quota.wait", registry)
                .contextualName("wait for " + quota)
                .lowCardinalityKeyValue("quota", quota)
                .lowCardinalityKeyValue("priority", toTagValue(priority));
        RunIdObservationHandler.addRunId(observation.getContext());
        observation.start();
        return decision -> {
            QuotaExceededException refusal = decision.refusal();
            String outcome = decision.admitted() ? "admitted" : refusal == null ? "withdrawn" : "refused";
            if (decision.key() != null) {
                observation.highCardinalityKeyValue("key", decision.key());
            }
            // The blocking quota is known only now.
            observation
                    .contextualName("wait for " + decision.quota())
                    .lowCardinalityKeyValue("quota", decision.quota())
                    .lowCardinalityKeyValue("outcome", outcome)
                    .lowCardinalityKeyValue("reason", refusal == null ? "none" : toTagValue(refusal.reason()))
                    .stop();
        };
    }

    /** Formats a priority or reason as a tag value for observations and meters. */
    static String toTagValue(Enum<?> value) {
        return value.name().toLowerCase(Locale.ROOT);
    }
}
