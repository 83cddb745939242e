package dev.agentquota.internal.config;

import dev.agentquota.BudgetAlertEvent;
import dev.agentquota.KeySettingsSource;
import dev.agentquota.LoadSignal;
import dev.agentquota.ProviderError;
import dev.agentquota.QuotaListener;
import dev.agentquota.QuotaSpec;
import dev.agentquota.QuotasBuilder;
import dev.agentquota.SpendEvent;
import dev.agentquota.TimeSource;
import dev.agentquota.store.QuotaStore;
import java.time.ZoneId;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Executor;
import java.util.function.BooleanSupplier;
import java.util.function.Consumer;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/**
 * The settings collected by the builder.
 *
 * @param quotaSpecExtractor applies a configuration callback to a new builder and returns the quotas that it defines
 */
public record EngineSettings(
        Map<String, QuotaSpec> quotas,
        boolean awaitsDefinitions,
        boolean enabled,
        @Nullable QuotaStore store,
        @Nullable TimeSource timeSource,
        @Nullable Executor executor,
        ZoneId zone,
        int maxKeys,
        int maxBlockedThreads,
        BooleanSupplier isBoundedPoolThread,
        BooleanSupplier isEventLoop,
        Map<String, KeySettingsSource> keySources,
        Map<String, LoadSignal> signals,
        List<ProviderError.Classifier> classifiers,
        List<QuotaListener> listeners,
        List<QuotaListener.Waits> waitListeners,
        List<Consumer<SpendEvent>> spendListeners,
        List<Consumer<BudgetAlertEvent>> alertListeners,
        LedgerSettings ledger,
        Function<Consumer<QuotasBuilder>, Map<String, QuotaSpec>> quotaSpecExtractor) {}
