package dev.agentquota;

import dev.agentquota.internal.support.MessageText;
import org.jspecify.annotations.Nullable;

/** Thrown for an invalid quota, setting or value. The message names the cause and the fix. */
public final class QuotaConfigurationException extends IllegalArgumentException {
    private static final long serialVersionUID = 1L;

    private final String quota;
    private final @Nullable String setting;
    private final String problem;

    public QuotaConfigurationException(String quota, @Nullable String setting, String problem) {
        super("Quota " + MessageText.quote(quota) + (setting == null ? "" : ", setting " + MessageText.quote(setting))
                + ": " + problem);
        this.quota = quota;
        this.setting = setting;
        this.problem = problem;
    }

    public String quota() {
        return quota;
    }

    /** Returns the path of the invalid setting as written, or null if the error concerns the whole quota. */
    public @Nullable String setting() {
        return setting;
    }

    /** Returns the message without the quota and setting prefix. */
    public String problem() {
        return problem;
    }
}
