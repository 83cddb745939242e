package dev.agentquota.ai.model;

import java.util.Deque;
import java.util.List;
import org.jspecify.annotations.Nullable;
import org.springframework.ai.chat.client.advisor.DefaultAroundAdvisorChain;
import org.springframework.ai.chat.client.advisor.api.Advisor;
import org.springframework.ai.chat.client.advisor.api.CallAdvisor;
import org.springframework.ai.chat.client.advisor.api.CallAdvisorChain;
import org.springframework.ai.chat.client.advisor.api.StreamAdvisor;
import org.springframework.ai.chat.client.advisor.api.StreamAdvisorChain;
import org.springframework.ai.chat.model.ChatModel;

/**
 * Prevents an advisor from being bypassed. Spring AI's chain is a deque from which each advisor is removed as it runs,
 * so a second subscription, or a second read of a call's response, would start after the advisor that refused the
 * first.
 */
public final class AdvisorChains {
    private AdvisorChains() {}

    /** Returns the model at the end of {@code chain}, or null if it is not one of Spring AI's own chains. */
    public static @Nullable ChatModel findModel(List<? extends Advisor> chain) {
        return !chain.isEmpty()
                        && PrivateFields.getValue(chain.get(chain.size() - 1), "chatModel") instanceof ChatModel model
                ? model
                : null;
    }

    /**
     * Makes every later subscription to {@code chain} start at {@code advisor}, and returns the remaining chain for the
     * current subscription.
     */
    public static StreamAdvisorChain pinAdvisorFirst(StreamAdvisorChain chain, StreamAdvisor advisor) {
        Deque<Advisor> pendingAdvisors = getAdvisorDeque(chain, "streamAdvisors");
        if (pendingAdvisors == null) {
            return chain;
        }
        pendingAdvisors.push(advisor);
        pendingAdvisors.removeIf(other -> !other.equals(advisor));
        return chain.copy(advisor);
    }

    /** Pushes a failed {@code advisor} back onto {@code chain}, unless the call already reached the model. */
    public static void restoreAdvisor(CallAdvisorChain chain, CallAdvisor advisor) {
        Deque<Advisor> pendingAdvisors = getAdvisorDeque(chain, "callAdvisors");
        if (pendingAdvisors != null && !pendingAdvisors.isEmpty()) {
            pendingAdvisors.push(advisor);
        }
    }

    @SuppressWarnings("unchecked")
    private static @Nullable Deque<Advisor> getAdvisorDeque(Object chain, String fieldName) {
        return chain instanceof DefaultAroundAdvisorChain
                ? (Deque<Advisor>) PrivateFields.getRequiredValue(chain, fieldName)
                : null;
    }
}
