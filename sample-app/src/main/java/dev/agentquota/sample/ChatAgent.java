package dev.agentquota.sample;

import com.github.benmanes.caffeine.cache.Cache;
import com.github.benmanes.caffeine.cache.Caffeine;
import dev.agentquota.Caller;
import dev.agentquota.Priority;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.annotation.AgentPriority;
import dev.agentquota.annotation.AgentRun;
import dev.agentquota.annotation.RateLimited;
import java.util.Objects;
import org.jspecify.annotations.Nullable;
import org.springframework.ai.chat.client.ChatClient;
import org.springframework.stereotype.Service;

/** An interactive agent. When a call is refused, it returns a cached answer instead of waiting. */
@Service
@AgentPriority(value = Priority.HIGH, agent = "chat", maxWait = "2s")
public class ChatAgent {
    private final ChatClient model;
    private final Cache<CacheKey, String> answerCache =
            Caffeine.newBuilder().maximumSize(1000).build();

    ChatAgent(ChatClient model) {
        this.model = model;
    }

    /** The fallback handles the refusals of this method's own quota and of the model's quotas. */
    @AgentRun(fallback = "getCachedAnswer")
    @RateLimited(value = "2/s", quota = "chat", maxWait = "0")
    public String answerQuestion(String question) {
        String answer = Objects.requireNonNullElse(model.prompt(question).call().content(), "");
        answerCache.put(CacheKey.forCurrentCaller(question), answer);
        return answer;
    }

    String getCachedAnswer(String question, QuotaExceededException refusal) {
        String answer = answerCache.getIfPresent(CacheKey.forCurrentCaller(question));
        if (answer == null) {
            throw refusal;
        }
        return "(cached) " + answer;
    }

    /** Includes the customer, so that cached answers are never shared between customers. */
    private record CacheKey(@Nullable String customer, String question) {
        static CacheKey forCurrentCaller(String question) {
            return new CacheKey(Caller.current().tenant(), question);
        }
    }
}
