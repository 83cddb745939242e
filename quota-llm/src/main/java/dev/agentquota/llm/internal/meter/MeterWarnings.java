package dev.agentquota.llm.internal.meter;

import dev.agentquota.llm.internal.wire.ModelEndpoint;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;

/** Logs each warning about metering once. It remembers a bounded number, and then logs no more. */
final class MeterWarnings {
    private static final System.Logger LOGGER = System.getLogger("dev.agentquota.llm");
    private static final int MAX_WARNING_COUNT = 200;

    private final Set<String> loggedMessages = ConcurrentHashMap.newKeySet();

    void warnOfUnknownEndpoint(String url) {
        if (!ModelEndpoint.isKnownToBeFree(url)) {
            warnOnce(("POST %1$s is not a known endpoint, so it is not metered. If the provider bills it, set"
                            + " agent-quota.ai.endpoints[%1$s].cost")
                    .formatted(ModelEndpoint.toPathTemplate(url).replaceAll("\\p{Cntrl}", "?")));
        }
    }

    void warnOfDoubleCharge(String quota) {
        warnOnce(
                ("A call with a token cost on quota '%s' made a model request, which pays that quota too. The tokens are probably"
                                + " charged twice: remove the @Cost, or the quota from agent-quota.ai")
                        .formatted(quota));
    }

    private void warnOnce(String message) {
        if (loggedMessages.size() < MAX_WARNING_COUNT && loggedMessages.add(message)) {
            LOGGER.log(System.Logger.Level.WARNING, message);
        }
    }
}
