package dev.agentquota.llm.okhttp;

import dev.agentquota.QuotaExceededException;
import dev.agentquota.llm.ModelQuotas;
import dev.agentquota.llm.internal.meter.ClientProfile;
import dev.agentquota.llm.internal.meter.ModelMeter;
import dev.agentquota.llm.okhttp.internal.StaleConnectionCheck;
import java.io.IOException;
import okhttp3.Interceptor;
import okhttp3.OkHttpClient;

/**
 * Meters the requests that an OkHttp client sends to models. Other requests are unchanged. The wait for admission
 * blocks the sending thread and does not count toward the call timeout. A refusal is a {@link QuotaExceededException}
 * from {@code execute}, or the cause of the {@link IOException} that a callback receives.
 */
public final class MeteredOkHttp {
    private MeteredOkHttp() {}

    /**
     * Returns a metered view of {@code client} that shares its connections. Retries by the client's own interceptors
     * are metered.
     */
    public static OkHttpClient client(ModelQuotas models, OkHttpClient client) {
        ModelMeter meter = ModelMeter.of(models);
        if (!meter.getClientProfile().isProviderSdk()) {
            meter = meter.withClientProfile(ClientProfile.ofHttpClient(_ -> null));
        }
        OkHttpClient.Builder builder = client.newBuilder();
        for (Interceptor interceptor : client.interceptors()) {
            if (interceptor instanceof AttemptInterceptor existing && existing.meter.canMergeWith(meter)) {
                builder.interceptors()
                        .set(
                                client.interceptors().indexOf(interceptor),
                                new AttemptInterceptor(existing.meter
                                        .mergeWith(meter)
                                        .withClientProfile(existing.meter.getClientProfile())));
                return builder.build();
            }
        }
        CallContextInterceptor contextInterceptor = new CallContextInterceptor(meter, client.eventListenerFactory());
        builder.interceptors().add(0, contextInterceptor);
        return StaleConnectionCheck.addTo(builder.eventListenerFactory(contextInterceptor)
                .addInterceptor(new AttemptInterceptor(meter))
                .addNetworkInterceptor(new ResendInterceptor())
                .build());
    }
}
