package dev.agentquota.contract;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.within;

import dev.agentquota.llm.ModelPrice;
import dev.agentquota.llm.ModelQuotas;
import dev.agentquota.llm.ModelQuotasBuilder;
import dev.agentquota.llm.internal.meter.MeterSettings;
import dev.agentquota.llm.internal.meter.ModelMeter;
import java.util.Map;
import java.util.function.BiConsumer;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

/** Contract tests for a client's billable endpoints other than plain chat. */
public interface EndpointContract {

    /** Returns a blocking call, which throws for an error status, for each endpoint that the client supports. */
    Map<MockEndpoint, Supplier<?>> createEndpointCalls();

    private ClientContract getContract() {
        return (ClientContract) this;
    }

    /** Runs {@code test} for each endpoint, with no earlier usage and with the built-in prices of every model but {@code mock}. */
    private void runForEachEndpoint(boolean configuresCosts, BiConsumer<MockEndpoint, Supplier<?>> test) {
        ClientContract contract = getContract();
        ModelQuotasBuilder builder = ModelQuotas.builder(contract.getQuotas())
                .quotas("llm", "budget")
                .price("mock", ModelPrice.of(3, 15).withCache(0.3, 3.75, 6));
        Stream.of(MockEndpoint.values())
                .filter(endpoint -> configuresCosts && endpoint.needsConfiguredCost())
                .forEach(endpoint -> builder.endpointCost(endpoint.path, MockEndpoint.BATCH_USD));
        ModelMeter meter = ModelMeter.of(contract.getModelQuotas());
        MeterSettings originalSettings = meter.getSettings();
        contract.registerCleanup(() -> meter.applySettings(originalSettings));
        meter.applySettings(ModelMeter.of(builder.build()).getSettings());

        createEndpointCalls().forEach((endpoint, call) -> {
            contract.resetState();
            contract.getQuotas().resetAdaptations("llm");
            try {
                test.accept(endpoint, call);
            } catch (RuntimeException | AssertionError e) {
                throw new AssertionError(endpoint.name(), e);
            }
        });
    }

    @Test
    default void chargesBilledAmountOfEachEndpoint() {
        runForEachEndpoint(true, (endpoint, call) -> {
            var _ = call.get();

            assertThat(getContract().provider.getBilledUsd()).isEqualTo(endpoint.billedUsd);
            assertThat(getContract().getUsedAmount("budget", "usd")).isCloseTo(endpoint.billedUsd, within(1e-8));
            assertThat(getContract().getUsedAmount("budget", "requests")).isEqualTo(1);
        });
    }

    @Test
    default void sendsNothingToAnyEndpointOnBudgetOfZero() {
        getContract().overrideSetting("budget", "total.rate", "0 usd/day");

        runForEachEndpoint(true, (_, call) -> {
            ClientContract.assertRefused(call);
            assertThat(getContract().provider.getRequests()).isEmpty();
        });
    }

    @Test
    default void unpricedEndpointThrowsAndNamesItsProperty() {
        runForEachEndpoint(false, (endpoint, call) -> {
            if (endpoint.needsConfiguredCost()) {
                assertThatThrownBy(call::get)
                        .hasStackTraceContaining("agent-quota.ai.endpoints[" + endpoint.path + "].cost");
                assertThat(getContract().provider.getRequests()).isEmpty();
            }
        });
    }

    @Test
    default void rateLimitResponseOfEachEndpointIsFreeAndPausesBackoffQuota() {
        runForEachEndpoint(true, (_, call) -> getContract().assertRateLimitIsFreeAndPauses(call));
    }
}
