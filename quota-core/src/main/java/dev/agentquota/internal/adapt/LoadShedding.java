package dev.agentquota.internal.adapt;

import dev.agentquota.Priority;
import dev.agentquota.QuotaSnapshot.Adaptation;
import dev.agentquota.internal.config.Quota;
import dev.agentquota.internal.config.QuotaConfig;
import dev.agentquota.internal.plan.BlockReason;
import dev.agentquota.internal.plan.QuotaPlan;
import dev.agentquota.internal.support.MessageText;
import dev.agentquota.limit.Limit;
import dev.agentquota.limit.LimitSet;
import dev.agentquota.store.ClaimItem;
import dev.agentquota.store.QuotaStore;
import java.util.List;
import java.util.Locale;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** Feeds a quota's load to its {@link SheddingController}, and pauses or scales the lower priorities by the resulting factors. */
final class LoadShedding {
    private static final String KIND = QuotaConfig.SheddingRule.SCOPE_PREFIX;

    private final Quota quota;
    private final QuotaStore store;
    private final LoadSignalRegistry signals;
    private final ScaledLimitsCache scaledLimits;
    private final SheddingController controller = new SheddingController();

    LoadShedding(Quota quota, QuotaStore store, LoadSignalRegistry signals, ScaledLimitsCache scaledLimits) {
        this.quota = quota;
        this.store = store;
        this.signals = signals;
        this.scaledLimits = scaledLimits;
    }

    void sampleLoad(QuotaConfig config, long now) {
        if (config.shed != null) {
            double load = config.shed.signal().equals(QuotaConfig.SheddingRule.USAGE_SIGNAL)
                    ? getTotalUtilization(config)
                    : signals.readLoad(config.shed.signal());
            controller.recordLoad(load, config.shed.threshold(), now);
        }
    }

    private double getTotalUtilization(QuotaConfig config) {
        double[] used = store.getCachedUsage(config.createTotalItem());
        double maxUtilization = 0;
        for (int i = 0; i < used.length; i++) {
            Limit limit = config.total.get(i);
            maxUtilization = limit.isBudget() || limit.getBurst() == 0
                    ? maxUtilization
                    : Math.max(maxUtilization, used[i] / limit.getBurst());
        }
        return maxUtilization;
    }

    private double getFactor(QuotaConfig config, Priority priority) {
        return config.shed == null
                ? 1
                : switch (priority) {
                    case CRITICAL, HIGH -> 1;
                    case NORMAL -> controller.getNormalFactor();
                    case LOW -> controller.getLowFactor();
                    case BACKGROUND -> controller.getBackgroundFactor();
                };
    }

    @Nullable
    BlockReason findPause(QuotaPlan quotaPlan, Priority priority, long now) {
        return getFactor(quotaPlan.config(), priority) == 0 ? BlockReason.ofShedding(quotaPlan, now) : null;
    }

    /** Scales the total limits for the priority or, if the quota has no total, each key's limits. */
    @Nullable
    ClaimItem createClaimItem(QuotaPlan quotaPlan, Priority priority) {
        QuotaConfig config = quotaPlan.config();
        double factor = getFactor(config, priority);
        if (factor == 0 || factor == 1) {
            return null;
        }
        String scope = KIND + "-" + priority.name().toLowerCase(Locale.ROOT);
        LimitSet totalLimits = scaledLimits.scaleLimits(config.total, factor);
        return totalLimits.isEmpty()
                ? quotaPlan.createKeyItem(
                        config.getScope(scope, quotaPlan.policy()),
                        scaledLimits.scaleLimits(quotaPlan.policy().limits(), factor),
                        quotaPlan.keyLimitKinds(),
                        false)
                : quotaPlan.createSharedItem(config.getScope(scope), totalLimits, priority);
    }

    void reset() {
        controller.reset();
    }

    List<Adaptation> describeAdaptations(long now) {
        QuotaConfig config = quota.getConfig();
        if (config.shed == null) {
            return List.of();
        }
        sampleLoad(config, now);
        String cause = "The %s load passed %s%% and is now %s%%"
                .formatted(
                        config.shed.signal(),
                        MessageText.formatNumber(100 * config.shed.threshold()),
                        Math.round(100 * controller.getLoad()));
        return Stream.of(Priority.values())
                .map(priority -> new Adaptation(KIND, priority.name(), getFactor(config, priority), cause, null))
                .filter(adaptation -> adaptation.factor() < 1)
                .toList();
    }
}
