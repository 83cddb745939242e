package dev.agentquota.contract;

import dev.agentquota.ManualTimeSource;
import dev.agentquota.QuotaRequest;
import dev.agentquota.llm.ModelAlternative;
import dev.agentquota.llm.ModelPrice;
import dev.agentquota.llm.ModelQuotas;
import dev.agentquota.llm.internal.meter.MeterSettings;
import dev.agentquota.llm.internal.meter.ModelMeter;
import dev.agentquota.spi.QuotaIntegration;
import java.time.Duration;
import java.util.List;

/**
 * Configures an alternative for a contract's client during one test. The contract's mock provider is limited by the
 * quota {@code first}. A second mock provider, with its own API key, is limited by the quota {@code second}.
 */
final class FailoverFixture {
    static final String SECOND_API_KEY = "second-secret";

    final MockProvider firstProvider;
    final MockProvider secondProvider = new MockProvider();
    final ManualTimeSource timeSource;
    private final ClientContract contract;

    FailoverFixture(ClientContract contract) {
        this.contract = contract;
        firstProvider = contract.provider;
        QuotaIntegration quotas = QuotaIntegration.of(contract.getQuotas());
        timeSource = (ManualTimeSource) quotas.getTimeSource();
        ModelMeter meter = ModelMeter.of(contract.getModelQuotas());
        MeterSettings originalSettings = meter.getSettings();
        for (String name : List.of("first", "second")) {
            quotas.redefine(name, quota -> quota.totalRate("100/min").set("backoff", "true"));
            contract.registerCleanup(() -> quotas.resetAdaptations(name));
        }
        contract.registerCleanup(() -> {
            meter.applySettings(originalSettings);
            secondProvider.close();
            // Expire the cooldown of every failed route.
            timeSource.advance(Duration.ofMinutes(2));
        });
        configureAlternatives(createSecondAlternative());
    }

    ModelAlternative createSecondAlternative() {
        return ModelAlternative.named("second")
                .withBaseUrl(secondProvider.getBaseUrl())
                .withApiKey(SECOND_API_KEY)
                .withQuotas("second");
    }

    void configureAlternatives(ModelAlternative... alternatives) {
        ModelQuotas models = ClientContract.createModelQuotasBuilder(contract.getQuotas())
                .modelQuotas("mock", "first")
                .price("mini", ModelPrice.of(1, 2))
                .alternatives("mock", alternatives)
                .build();
        ModelMeter.of(contract.getModelQuotas())
                .applySettings(ModelMeter.of(models).getSettings());
    }

    /** Exhausts {@code quota} for almost a minute. */
    void exhaustQuota(String quota) {
        contract.overrideSetting(quota, "total.rate", "1/min");
        contract.getQuotas().tryAcquire(QuotaRequest.of(quota));
    }
}
