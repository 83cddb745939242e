package dev.agentquota.llm;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.agentquota.Caller;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.llm.internal.http.ModelExchange;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Tests that a key that is paused on a model's quota does not reach the model's alternative. */
class PausedKeyTest extends ModelExchangeFixture {
    @BeforeEach
    void pauseKeyOnPrimaryRoute() {
        configureModels(settings -> settings.price("*", PRICE)
                .modelQuotas("m", "other")
                .alternatives("m", ModelAlternative.ofModel("n").withApiKey("second-secret")));
        quotas.set("other", "keys.runaway.mode", "paused");
    }

    private ModelExchange admitRequest(String tenant) {
        return callAs(Caller.tenant(tenant), () -> admitExchange(OPENAI_URL, createRequestJson("m", "")));
    }

    @Test
    void pausedKeyIsRefused() {
        assertThatThrownBy(() -> admitRequest("runaway"))
                .isInstanceOf(QuotaExceededException.class)
                .hasMessageContaining("PAUSED");
        assertThat(getSpentUsd()).isZero();
    }

    @Test
    void pausedKeyIsRefusedWhileItsRouteIsExcludedByBillingError() {
        ModelExchange exchange = admitRequest("acme");
        exchange.onResponse(402, _ -> null).readBody("");
        assertThat(exchange.tryFailover()).isTrue();

        assertThatThrownBy(() -> admitRequest("runaway"))
                .isInstanceOf(QuotaExceededException.class)
                .hasMessageContaining("PAUSED");
    }
}
