package dev.agentquota.ai.http;

import dev.agentquota.llm.ModelQuotas;
import dev.agentquota.llm.internal.http.ModelExchange;
import dev.agentquota.llm.internal.http.RequestTarget;
import dev.agentquota.llm.internal.meter.ClientProfile;
import dev.agentquota.llm.internal.meter.ModelMeter;
import java.net.URI;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import org.springframework.http.HttpHeaders;

/** Applies the route selected at admission to a request of Spring's HTTP clients. */
final class RequestRerouter {
    private RequestRerouter() {}

    /** Returns the meter for a client whose builder passes its default headers to {@code defaultHeaders}. */
    static ModelMeter createClientMeter(ModelQuotas models, Consumer<Consumer<HttpHeaders>> defaultHeaders) {
        HttpHeaders copy = new HttpHeaders();
        defaultHeaders.accept(copy::addAll);
        return ModelMeter.of(models).withClientProfile(ClientProfile.ofHttpClient(copy::getFirst));
    }

    /** Updates {@code headers} in place and returns the URI to send the request to. */
    static URI applyRoute(ModelExchange exchange, URI uri, HttpHeaders headers) {
        URI targetUri = uri;
        if (exchange.changesTarget()) {
            Map<String, List<String>> originalHeaders = new HashMap<>();
            headers.forEach(originalHeaders::put);
            RequestTarget requestTarget = exchange.resolveTarget(uri.toString(), originalHeaders);
            headers.clear();
            requestTarget.getHeaders().forEach(headers::put);
            targetUri = URI.create(requestTarget.getUrl());
        }
        if (exchange.hasBody()) {
            headers.setContentLength(exchange.getBodyLength());
        }
        return targetUri;
    }
}
