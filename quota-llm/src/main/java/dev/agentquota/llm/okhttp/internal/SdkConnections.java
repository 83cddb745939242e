package dev.agentquota.llm.okhttp.internal;

import java.lang.reflect.Field;
import java.lang.reflect.Modifier;
import java.util.Collections;
import java.util.IdentityHashMap;
import java.util.Set;
import java.util.regex.Pattern;
import okhttp3.OkHttpClient;

/**
 * Adds the {@link StaleConnectionCheck} to the OkHttp client inside an OpenAI or Anthropic SDK client, which has no
 * accessor. It does nothing for another transport, and works without OkHttp on the class path.
 */
public final class SdkConnections {
    /** The types of the fields that lead from {@code ClientOptions} through the SDK's decorators to its transport. */
    private static final Pattern SDK_CLIENT_TYPE = Pattern.compile("com\\.(?:openai|anthropic)\\..*HttpClient");

    private SdkConnections() {}

    public static void addStaleConnectionCheck(Object clientOptions) {
        try {
            visitFields(clientOptions, Collections.newSetFromMap(new IdentityHashMap<>()));
        } catch (IllegalAccessException e) {
            throw new IllegalStateException("Unsupported SDK version: cannot replace its OkHttp client", e);
        }
    }

    private static void visitFields(Object owner, Set<Object> visitedClients) throws IllegalAccessException {
        for (Field field : owner.getClass().getDeclaredFields()) {
            String typeName = field.getType().getName();
            // A record's fields cannot be replaced.
            boolean isOkHttpClient = typeName.equals("okhttp3.OkHttpClient") && !(owner instanceof Record);
            if ((isOkHttpClient || SDK_CLIENT_TYPE.matcher(typeName).matches())
                    && !Modifier.isStatic(field.getModifiers())
                    && field.trySetAccessible()) {
                Object client = field.get(owner);
                if (client == null) {
                    continue;
                }
                if (isOkHttpClient) {
                    field.set(owner, StaleConnectionCheck.addTo((OkHttpClient) client));
                } else if (visitedClients.add(client)) {
                    visitFields(client, visitedClients);
                }
            }
        }
    }
}
