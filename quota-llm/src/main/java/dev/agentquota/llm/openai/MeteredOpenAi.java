package dev.agentquota.llm.openai;

import com.openai.azure.credential.AzureApiKeyCredential;
import com.openai.client.OpenAIClient;
import com.openai.client.OpenAIClientAsync;
import com.openai.core.ClientOptions;
import com.openai.core.LogLevel;
import com.openai.credential.BearerTokenCredential;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.llm.ModelQuotas;
import dev.agentquota.llm.internal.meter.ClientProfile;
import dev.agentquota.llm.internal.meter.ModelMeter;
import dev.agentquota.llm.internal.sdk.CallRegistry;
import dev.agentquota.llm.internal.sdk.SdkProxy;
import dev.agentquota.llm.okhttp.internal.SdkConnections;
import java.util.List;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/**
 * Meters a client of the OpenAI Java SDK, including each retry. The wait for admission does not count toward the
 * client's timeout, and an asynchronous request blocks no thread. A refusal is a {@link QuotaExceededException}, and is
 * not retried.
 */
public final class MeteredOpenAi {
    private MeteredOpenAi() {}

    /** Returns a metered view of {@code client} that shares its connections. */
    public static OpenAIClient client(ModelQuotas models, OpenAIClient client) {
        return SdkProxy.of(
                OpenAIClient.class,
                client.withOptions(options -> installMetering(models, options)),
                MeteredOpenAi::createCallIdCustomizer,
                client::close);
    }

    /** The asynchronous variant of {@link #client(ModelQuotas, OpenAIClient)}. */
    public static OpenAIClientAsync client(ModelQuotas models, OpenAIClientAsync client) {
        return SdkProxy.of(
                OpenAIClientAsync.class,
                client.withOptions(options -> installMetering(models, options)),
                MeteredOpenAi::createCallIdCustomizer,
                client::close);
    }

    /**
     * The SDK exposes its HTTP client only wrapped in retries and logging, so both are disabled below the metering
     * transport and enabled above it.
     */
    private static void installMetering(ModelQuotas models, ClientOptions.Builder options) {
        ClientOptions originalOptions = options.build();
        SdkConnections.addStaleConnectionCheck(originalOptions);
        ClientOptions transportOptions =
                options.maxRetries(0).logLevel(LogLevel.OFF).build();
        ModelMeter meter = ModelMeter.of(models)
                .withClientProfile(ClientProfile.ofSdk(name -> findDefaultHeader(originalOptions, name)));
        options.httpClient(new OpenAiTransport(meter, transportOptions))
                .maxRetries(originalOptions.maxRetries())
                .logLevel(originalOptions.logLevel())
                .checkJacksonVersionCompatibility(false);
    }

    private static @Nullable String findDefaultHeader(ClientOptions options, String name) {
        List<String> values = options.headers().values(name);
        if (!values.isEmpty()) {
            return values.getFirst();
        }
        return switch (options.credential()) {
            case BearerTokenCredential bearer when name.equals("authorization") -> "Bearer " + bearer.token();
            case AzureApiKeyCredential azure when name.equals("api-key") -> azure.apiKey();
            case null, default -> null;
        };
    }

    private static Consumer<ClientOptions.Builder> createCallIdCustomizer(String callId) {
        return options -> options.replaceHeaders(CallRegistry.CALL_ID_HEADER, callId);
    }
}
