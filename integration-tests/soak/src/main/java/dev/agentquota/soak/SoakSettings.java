package dev.agentquota.soak;

import java.math.BigDecimal;
import java.util.List;
import java.util.stream.Stream;

/**
 * The fixed settings of a soak run, used both to configure the nodes and to check the logs. Amounts are in billionths
 * of a usd.
 */
final class SoakSettings {
    /** The sample's quota, whose total limits are reconfigured during the run. */
    static final String LLM_QUOTA = "llm";

    /** A quota with per-key limits. Each of the three keys below saturates one of those limits. */
    static final String KEYED_QUOTA = "keyed";

    static final String REQUEST_LIMITED_KEY = "hasty";
    static final String SLOT_LIMITED_KEY = "slow";
    static final String TOKEN_LIMITED_KEY = "debtor";
    static final int KEY_REQUESTS_PER_SECOND = 3;
    static final int KEY_TOKENS_PER_SECOND = 300;
    static final int KEY_SLOTS = 2;

    /** The estimate of each call of {@link #TOKEN_LIMITED_KEY}, which then settles {@link #ACTUAL_TOKENS}. */
    static final int ESTIMATED_TOKENS = 20;

    static final int ACTUAL_TOKENS = 300;

    /** A quota on which all {@link #WEIGHTED_KEYS} always have waiting calls. */
    static final String SHARED_QUOTA = "shared";

    static final String LOW_WEIGHT_KEY = "light";
    static final List<WeightedKey> WEIGHTED_KEYS = List.of(
            new WeightedKey("heavy", 2, 4), new WeightedKey(LOW_WEIGHT_KEY, 1, 4), new WeightedKey("flood", 1, 20));

    /** The only tenant of the sample's budget whose calls are cancelled. */
    static final String CANCELLING_TENANT = "acme";

    static final String RUN_LIMITED_TENANT = "globex";
    static final String TRIAL_TENANT = "initech";
    static final String PREPAID_TENANT = "prepaid";
    static final String FAN_OUT_TENANT = "ops";
    static final List<String> TENANTS =
            List.of(CANCELLING_TENANT, RUN_LIMITED_TENANT, TRIAL_TENANT, PREPAID_TENANT, FAN_OUT_TENANT);

    /** The subject of the log entries about the budget's total. */
    static final String ALL_TENANTS = "total";

    static final String TOOL_NAME = "lookup";
    static final long TOOL_PRICE = 7_001;

    static final long TRIAL_BUDGET = 1_000_000;
    static final long CREDIT_AMOUNT = 100_000;
    static final int RUN_REQUEST_LIMIT = 6;
    static final long RUN_SPEND_LIMIT = 250_000;

    /** The largest hold of a request: 400 input tokens and 200 output tokens. */
    static final long MAX_HOLD = 120_000;

    /**
     * The most by which a cost exceeds its hold: the price of the 60 output tokens, which is well above the error of
     * the input estimate.
     */
    static final long MAX_EXCESS = 24_000;

    /** A key, its weight, and the number of calls that it keeps waiting on each node. */
    record WeightedKey(String key, int weight, int waiterCount) {}

    private SoakSettings() {}

    static List<String> getNodeArguments() {
        Stream<String> fixedSettings = Stream.of(
                "ai.models.gpt-4.1-nano.quotas=" + LLM_QUOTA, // This model has no alternative to fail over to.
                "quotas.budget.tiers.trial.rate=" + formatUsd(TRIAL_BUDGET) + "/month",
                "quotas.budget.per-run=" + RUN_REQUEST_LIMIT + " requests, " + formatUsd(RUN_SPEND_LIMIT),
                "quotas.budget.keys." + FAN_OUT_TENANT + ".rate=100 usd/month",
                "tools." + TOOL_NAME + ".quotas=budget",
                "tools." + TOOL_NAME + ".cost=" + formatUsd(TOOL_PRICE),
                "quotas.keyed.key-by=agent",
                "quotas.keyed.per-key.rate=" + KEY_REQUESTS_PER_SECOND + "/s, " + KEY_TOKENS_PER_SECOND + " tokens/s",
                "quotas.keyed.per-key.concurrency=" + KEY_SLOTS,
                "quotas.shared.key-by=agent",
                "quotas.shared.total.rate=12/s burst 2");
        Stream<String> weightSettings = WEIGHTED_KEYS.stream()
                .map(weightedKey -> "quotas.shared.keys." + weightedKey.key() + ".weight=" + weightedKey.weight());
        return Stream.concat(fixedSettings, weightSettings)
                .map(setting -> "--agent-quota." + setting)
                .toList();
    }

    static String formatUsd(long nanoUsd) {
        return BigDecimal.valueOf(nanoUsd, 9).stripTrailingZeros().toPlainString() + " usd";
    }

    static long toNanoUsd(BigDecimal usd) {
        return usd.movePointRight(9).longValueExact();
    }
}
