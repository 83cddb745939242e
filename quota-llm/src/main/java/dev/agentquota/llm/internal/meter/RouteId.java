package dev.agentquota.llm.internal.meter;

import static java.util.Objects.requireNonNull;
import static java.util.Objects.requireNonNullElse;

import dev.agentquota.llm.ModelAlternative;
import dev.agentquota.llm.internal.wire.ModelRequest;
import org.jspecify.annotations.Nullable;

/** Identifies a route by what a provider sees of it: the hash of its host and credential, and its model. */
record RouteId(long accountHash, @Nullable String model) {

    /** @param requestKey the API key that the application sent with {@code request} */
    static RouteId of(ModelRequest request, String requestKey, ModelRoute route) {
        ModelAlternative alternative = route.alternative();
        String baseUrl = alternative.baseUrl();
        boolean keepsHost = baseUrl == null || request.url().startsWith(baseUrl.replaceFirst("/*$", "/"));
        String credential = alternative.credentials() != null
                ? "supplier " + System.identityHashCode(alternative.credentials())
                : requireNonNullElse(alternative.apiKey(), keepsHost ? requestKey : "");
        return new RouteId(
                ApiKeys.computeAccountHash(keepsHost ? request.host() : requireNonNull(baseUrl), credential),
                alternative.model() != null ? alternative.model() : request.model());
    }
}
