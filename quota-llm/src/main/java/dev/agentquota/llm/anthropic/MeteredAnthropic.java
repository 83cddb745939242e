package dev.agentquota.llm.anthropic;

import com.anthropic.client.AnthropicClient;
import com.anthropic.client.AnthropicClientAsync;
import com.anthropic.core.ClientOptions;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.llm.ModelQuotas;
import dev.agentquota.llm.internal.meter.ClientProfile;
import dev.agentquota.llm.internal.meter.ModelMeter;
import dev.agentquota.llm.internal.sdk.CallRegistry;
import dev.agentquota.llm.internal.sdk.SdkProxy;
import dev.agentquota.llm.okhttp.internal.SdkConnections;
import java.util.function.Consumer;

/**
 * Meters a client of the Anthropic Java SDK, including each retry, also on Bedrock and Vertex AI. The wait for
 * admission does not count toward the client's timeout, and an asynchronous request blocks no thread. A refusal is a
 * {@link QuotaExceededException}, and is not retried.
 */
public final class MeteredAnthropic {
    private MeteredAnthropic() {}

    /** Returns a metered view of {@code client} that shares its connections. */
    public static AnthropicClient client(ModelQuotas models, AnthropicClient client) {
        return SdkProxy.of(
                AnthropicClient.class,
                client.withOptions(options -> installMetering(models, options)),
                MeteredAnthropic::createCallIdCustomizer,
                client::close);
    }

    /** The asynchronous variant of {@link #client(ModelQuotas, AnthropicClient)}. */
    public static AnthropicClientAsync client(ModelQuotas models, AnthropicClientAsync client) {
        return SdkProxy.of(
                AnthropicClientAsync.class,
                client.withOptions(options -> installMetering(models, options)),
                MeteredAnthropic::createCallIdCustomizer,
                client::close);
    }

    private static void installMetering(ModelQuotas models, ClientOptions.Builder options) {
        ClientOptions originalOptions =
                options.checkJacksonVersionCompatibility(false).build();
        SdkConnections.addStaleConnectionCheck(originalOptions);
        ModelMeter meter = ModelMeter.of(models)
                .withClientProfile(ClientProfile.ofSdk(name -> DefaultHeaderProbe.findHeader(originalOptions, name)));
        options.addInterceptor(httpClient -> new AnthropicTransport(meter, httpClient))
                .checkJacksonVersionCompatibility(false);
    }

    private static Consumer<ClientOptions.Builder> createCallIdCustomizer(String callId) {
        return options -> options.replaceHeaders(CallRegistry.CALL_ID_HEADER, callId);
    }
}
