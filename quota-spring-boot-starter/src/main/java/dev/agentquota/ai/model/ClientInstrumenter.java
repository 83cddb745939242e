package dev.agentquota.ai.model;

import static java.util.Objects.requireNonNull;

import com.anthropic.client.AnthropicClient;
import com.anthropic.client.AnthropicClientAsync;
import com.github.benmanes.caffeine.cache.Cache;
import com.github.benmanes.caffeine.cache.Caffeine;
import com.google.genai.Client;
import com.openai.client.OpenAIClient;
import com.openai.client.OpenAIClientAsync;
import dev.agentquota.ai.http.MeteredRestClient;
import dev.agentquota.ai.http.MeteredWebClient;
import dev.agentquota.llm.ModelQuotas;
import dev.agentquota.llm.anthropic.MeteredAnthropic;
import dev.agentquota.llm.gemini.MeteredGemini;
import dev.agentquota.llm.langchain4j.MeteredLangChain4j;
import dev.agentquota.llm.openai.MeteredOpenAi;
import dev.langchain4j.http.client.HttpClient;
import java.lang.reflect.Field;
import java.lang.reflect.Modifier;
import java.util.EnumSet;
import java.util.Set;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;
import org.springframework.util.ReflectionUtils;
import org.springframework.web.client.RestClient;
import org.springframework.web.reactive.function.client.WebClient;

/**
 * Replaces the HTTP clients inside a Spring AI or LangChain4j model with metered ones.
 *
 * <p>The libraries' public hooks apply only to the models that Boot builds, and run after the call has switched threads
 * and started its timeout. Wrapping the model is not possible either, because some models are final and injected by
 * class. This class therefore finds the clients by their public types in private fields. A model in which no client, or only some of
 * its clients, can be metered is reported as {@link ClientKind#UNKNOWN}.
 */
final class ClientInstrumenter {
    /** The packages of the libraries' classes. For LangChain4j, only the providers with a known wire format. */
    private static final Pattern LIBRARY_CLASS_PATTERN = Pattern.compile(
            "(?:org\\.springframework\\.ai|dev\\.langchain4j\\.model\\.(?:openai|openaiofficial|anthropic|ollama|googleai|google\\.genai|mistralai))\\..*");

    /** The types of the objects between a model and its HTTP client. */
    private static final Pattern INTERMEDIATE_TYPE_PATTERN = Pattern.compile(".*(?:Api|Client|Service)");

    /** A field of such a type sends requests, so it must turn out to be metered. */
    private static final Pattern CLIENT_TYPE_PATTERN =
            Pattern.compile(".*(?:Client|ClientAsync|RestTemplate|Stub)|com\\.\\w+\\.services\\..*");

    /** What a search finds in a model. */
    private enum Finding {
        SDK_CLIENT,
        BLOCKING_SDK_CLIENT,
        REST_CLIENT,
        WEB_CLIENT,
        UNMETERED_CLIENT
    }

    /** The result for each searched object. Two models may share an object, whose clients must be metered only once. */
    private static final Cache<Object, Set<Finding>> RESULTS_BY_OWNER =
            Caffeine.newBuilder().weakKeys().executor(Runnable::run).build();

    /** The kind of HTTP client found in a model, in ascending order of metering support. */
    enum ClientKind {
        UNKNOWN,
        /** Google's SDK, which sends a stream's request on the subscribing thread. */
        BLOCKING,
        FULLY_METERED
    }

    private ClientInstrumenter() {}

    static synchronized ClientKind instrumentClients(Object model, ModelQuotas models) {
        Set<Finding> findings = instrumentFields(model, models);
        // A chat model of Spring AI that calls with a RestClient streams with a WebClient.
        boolean lacksCounterpart = findings.contains(Finding.REST_CLIENT) != findings.contains(Finding.WEB_CLIENT)
                && ModelTypes.getInterfaceNames(model).contains(ModelTypes.SPRING_AI_CHAT_MODEL);
        if (findings.isEmpty() || findings.contains(Finding.UNMETERED_CLIENT) || lacksCounterpart) {
            return ClientKind.UNKNOWN;
        }
        return findings.contains(Finding.BLOCKING_SDK_CLIENT) ? ClientKind.BLOCKING : ClientKind.FULLY_METERED;
    }

    private static Set<Finding> instrumentFields(Object owner, ModelQuotas models) {
        Set<Finding> cachedFindings = RESULTS_BY_OWNER.getIfPresent(owner);
        if (cachedFindings != null) {
            return cachedFindings;
        }
        Set<Finding> findings = EnumSet.noneOf(Finding.class);
        RESULTS_BY_OWNER.put(owner, findings);
        enableAnthropicAsyncStreaming(owner);
        ReflectionUtils.doWithFields(
                owner.getClass(),
                field -> findings.addAll(instrumentField(owner, field, models)),
                field -> !Modifier.isStatic(field.getModifiers())
                        && LIBRARY_CLASS_PATTERN
                                .matcher(field.getDeclaringClass().getName())
                                .matches());
        return findings;
    }

    private static Set<Finding> instrumentField(Object owner, Field field, ModelQuotas models)
            throws IllegalAccessException {
        String typeName = field.getType().getName();
        boolean isClientType = CLIENT_TYPE_PATTERN.matcher(typeName).matches();
        if (!isClientType && !INTERMEDIATE_TYPE_PATTERN.matcher(typeName).matches()) {
            return Set.of();
        }
        ReflectionUtils.makeAccessible(field);
        Object client = field.get(owner);
        if (client == null) {
            return Set.of();
        }
        if (typeName.equals("com.google.genai.Client")) {
            MeteredGemini.client(models, (Client) client);
            return Set.of(Finding.BLOCKING_SDK_CLIENT);
        }
        // A record's fields cannot be replaced.
        Object meteredClient =
                field.getDeclaringClass().isRecord() ? null : createMeteredClient(typeName, client, models);
        if (meteredClient == null) {
            Set<Finding> findings = instrumentFields(client, models);
            return findings.isEmpty() && isClientType ? Set.of(Finding.UNMETERED_CLIENT) : findings;
        }
        field.set(owner, meteredClient);
        return Set.of(
                typeName.endsWith(".RestClient")
                        ? Finding.REST_CLIENT
                        : typeName.endsWith(".WebClient") ? Finding.WEB_CLIENT : Finding.SDK_CLIENT);
    }

    /**
     * Compares class names, because most of these classes are absent from any one application. Returns null for an
     * unknown type.
     */
    private static @Nullable Object createMeteredClient(String typeName, Object client, ModelQuotas models) {
        if (typeName.equals("com.openai.client.OpenAIClient")) {
            return MeteredOpenAi.client(models, (OpenAIClient) client);
        } else if (typeName.equals("com.openai.client.OpenAIClientAsync")) {
            return MeteredOpenAi.client(models, (OpenAIClientAsync) client);
        } else if (typeName.equals("com.anthropic.client.AnthropicClient")) {
            return MeteredAnthropic.client(models, (AnthropicClient) client);
        } else if (typeName.equals("com.anthropic.client.AnthropicClientAsync")) {
            return MeteredAnthropic.client(models, (AnthropicClientAsync) client);
        } else if (typeName.equals("org.springframework.web.client.RestClient")) {
            return MeteredRestClient.client(models, (RestClient) client);
        } else if (typeName.equals("org.springframework.web.reactive.function.client.WebClient")) {
            return MeteredWebClient.client(models, (WebClient) client);
        } else if (typeName.equals("dev.langchain4j.http.client.HttpClient")) {
            return MeteredLangChain4j.httpClient(models, (HttpClient) client);
        }
        return null;
    }

    /**
     * Without an asynchronous client, Spring AI's Anthropic model opens a stream on a pooled thread, where the caller
     * is unknown and a wait would block the thread. This sets the asynchronous view of the model's existing client.
     */
    private static void enableAnthropicAsyncStreaming(Object model) {
        if (model.getClass().getName().equals("org.springframework.ai.anthropic.AnthropicChatModel")
                && Boolean.FALSE.equals(PrivateFields.getRequiredValue(model, "streamWithAsyncClient"))) {
            AnthropicClient client =
                    (AnthropicClient) requireNonNull(PrivateFields.getRequiredValue(model, "anthropicClient"));
            PrivateFields.setValue(model, "anthropicClientAsync", client.async());
            PrivateFields.setValue(model, "streamWithAsyncClient", true);
        }
    }
}
