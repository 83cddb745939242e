package dev.agentquota;

import dev.agentquota.internal.config.EngineSettings;
import dev.agentquota.internal.config.LedgerSettings;
import dev.agentquota.internal.engine.Engine;
import dev.agentquota.internal.support.MessageText;
import dev.agentquota.store.DerivedUnits;
import dev.agentquota.store.QuotaStore;
import java.time.Duration;
import java.time.ZoneId;
import java.time.ZoneOffset;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.OptionalLong;
import java.util.concurrent.Executor;
import java.util.function.BooleanSupplier;
import java.util.function.Consumer;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/** Builds {@link Quotas}. Not thread-safe. */
public final class QuotasBuilder {
    private final Map<String, QuotaSpec> quotas = new LinkedHashMap<>();
    private final Map<String, KeySettingsSource> keySources = new HashMap<>();
    private final Map<String, LoadSignal> signals = new HashMap<>();
    private final List<QuotaListener> listeners = new ArrayList<>();
    private final List<QuotaListener.Waits> waitListeners = new ArrayList<>();
    private final List<ProviderError.Classifier> classifiers = new ArrayList<>();
    private final List<Consumer<SpendEvent>> spendListeners = new ArrayList<>();
    private final List<Consumer<BudgetAlertEvent>> alertListeners = new ArrayList<>();
    private @Nullable Duration ledgerRetention;
    private Duration recordRetention = Duration.ofDays(35);
    private OptionalLong maxRecords = OptionalLong.empty();
    private DerivedUnits units = DerivedUnits.NONE;
    private Supplier<@Nullable String> traceIdSupplier = () -> null;
    private @Nullable QuotaStore store;
    private @Nullable TimeSource timeSource;
    private @Nullable Executor executor;
    private ZoneId zone = ZoneOffset.UTC;
    private int maxKeys = 1_000_000;
    private int maxBlockedThreads = Integer.MAX_VALUE;
    private BooleanSupplier isBoundedPoolThread = () -> false;
    private BooleanSupplier isEventLoop = () -> false;
    private boolean enabled = true;
    private boolean awaitsDefinitions;

    QuotasBuilder() {}

    /** Defines a quota, or adds settings to one. */
    public QuotasBuilder quota(String name, Consumer<QuotaSpec> settings) {
        settings.accept(quotas.computeIfAbsent(name, _ -> new QuotaSpec()));
        return this;
    }

    /** Sets the usage store, replacing the in-memory default. {@link Quotas#close} closes it. */
    public QuotasBuilder store(QuotaStore store) {
        this.store = store;
        return this;
    }

    /** Sets the clock and timer; see {@link ManualTimeSource} for tests. */
    public QuotasBuilder timeSource(TimeSource timeSource) {
        this.timeSource = timeSource;
        return this;
    }

    /**
     * Sets the executor that resumes asynchronous calls after a wait. The default is a small pool whose idle threads
     * time out.
     */
    public QuotasBuilder executor(Executor executor) {
        this.executor = executor;
        return this;
    }

    /** The time zone of fixed windows and of the ledger's days. The default is UTC. */
    public QuotasBuilder zone(ZoneId zone) {
        this.zone = zone;
        return this;
    }

    /** Sets the maximum number of active keys for quotas that do not set {@code max-keys}. The default is 1,000,000. */
    public QuotasBuilder maxKeys(int maxKeys) {
        if (maxKeys < 0) {
            throw new IllegalArgumentException("maxKeys is negative: " + maxKeys);
        }
        this.maxKeys = maxKeys;
        return this;
    }

    /**
     * Limits how many threads of a bounded pool, such as a servlet container's, may block across all queues.
     *
     * @param isBoundedPoolThread evaluated on a thread that is about to block
     */
    public QuotasBuilder maxBlockedThreads(int threadCount, BooleanSupplier isBoundedPoolThread) {
        if (threadCount < 0) {
            throw new IllegalArgumentException("maxBlockedThreads is negative: " + threadCount);
        }
        this.maxBlockedThreads = threadCount;
        this.isBoundedPoolThread = isBoundedPoolThread;
        return this;
    }

    /** Registers a source under the name that {@code key-settings} refers to. */
    public QuotasBuilder keySettings(String name, KeySettingsSource source) {
        keySources.put(name, source);
        return this;
    }

    /**
     * Identifies threads that must never block on a {@link KeySettingsSource}. On those threads, a blocking method does
     * not wait for a lookup, and refuses a key whose settings are not cached. {@link Quotas#acquireAsync} never blocks.
     *
     * @param isEventLoop evaluated on a thread that is about to block
     */
    public QuotasBuilder eventLoops(BooleanSupplier isEventLoop) {
        this.isEventLoop = isEventLoop;
        return this;
    }

    /** Registers a signal under the name that {@code shed.signal} refers to. */
    public QuotasBuilder loadSignal(String name, LoadSignal signal) {
        signals.put(name, signal);
        return this;
    }

    /** Adds a provider error classifier, which runs before the built-in one. */
    public QuotasBuilder classifier(ProviderError.Classifier classifier) {
        classifiers.add(classifier);
        return this;
    }

    /** Adds a listener that receives every decision. */
    public QuotasBuilder listener(QuotaListener listener) {
        listeners.add(listener);
        return this;
    }

    /** Adds a listener for queued calls. It adds no overhead to calls that do not wait. */
    public QuotasBuilder waitListener(QuotaListener.Waits listener) {
        waitListeners.add(listener);
        return this;
    }

    /**
     * Adds a listener that receives each finished call's cost, on quotas that keep a ledger. It runs on a dedicated
     * thread, so it may be slow or throw. While it has 65,536 pending events, new ones are dropped and a warning is
     * logged.
     */
    public QuotasBuilder onSpend(Consumer<SpendEvent> listener) {
        spendListeners.add(listener);
        return this;
    }

    /** Adds a listener for budgets that reach an {@code alert-at} threshold. Delivery works as for {@link #onSpend}. */
    public QuotasBuilder onBudgetAlert(Consumer<BudgetAlertEvent> listener) {
        alertListeners.add(listener);
        return this;
    }

    /**
     * Sets how long the ledger's totals are retained. The default is 100 days in memory and on Redis, and unlimited on other
     * stores.
     */
    public QuotasBuilder ledgerRetention(Duration retention) {
        if (retention.toDays() < 1 || retention.toDays() > 36_525) {
            throw new IllegalArgumentException(
                    "The ledger retention must be from a day to 100 years, but is " + retention);
        }
        this.ledgerRetention = retention;
        return this;
    }

    /** Sets how long usage records are retained. The default is 35 days. The records of credits never expire. */
    public QuotasBuilder recordRetention(Duration retention) {
        if (retention.toSeconds() < 1 || retention.toDays() > 36_525) {
            throw new IllegalArgumentException(
                    "The record retention must be from a second to 100 years, but is " + retention);
        }
        this.recordRetention = retention;
        return this;
    }

    /**
     * Sets the maximum number of usage records of each quota, beyond which the oldest are trimmed. The default is 100,000
     * in memory and on Redis, 5,000,000 on the file store, and unlimited in a database.
     */
    public QuotasBuilder maxRecords(long recordCount) {
        if (recordCount < 1) {
            throw new IllegalArgumentException("maxRecords must be at least 1, but is " + recordCount);
        }
        this.maxRecords = OptionalLong.of(recordCount);
        return this;
    }

    /**
     * Defines a unit by another one. After {@code unit("points", "0.008 usd")}, a call that pays 1 usd also pays 125
     * points.
     *
     * @throws IllegalArgumentException if the name or the definition is invalid, or the base unit is itself derived
     */
    public QuotasBuilder unit(String name, String definition) {
        try {
            units = units.withUnit(name, definition);
        } catch (IllegalArgumentException e) {
            throw new IllegalArgumentException(
                    "Cannot define the unit " + MessageText.quote(name) + " as " + MessageText.quote(definition) + ": "
                            + e.getMessage(),
                    e);
        }
        return this;
    }

    /**
     * Sets the source of {@link UsageRecord#traceId}, and of the trace id of each logged refusal and wait.
     *
     * @param traceIdSupplier evaluated on the thread that requests a permit; null means no trace
     */
    public QuotasBuilder traceIds(Supplier<@Nullable String> traceIdSupplier) {
        this.traceIdSupplier = traceIdSupplier;
        return this;
    }

    /** If {@code enabled} is false, every call is admitted immediately without validation, and nothing is counted. */
    public QuotasBuilder enabled(boolean enabled) {
        this.enabled = enabled;
        return this;
    }

    /**
     * Defers the check that {@code reserve} and {@code borrow} have a {@code total}, because annotations may still
     * define one.
     */
    public QuotasBuilder awaitingDefinitions() {
        this.awaitsDefinitions = true;
        return this;
    }

    /**
     * Validates the settings and builds the quotas.
     *
     * @throws QuotaConfigurationException if a setting is invalid
     */
    public Quotas build() {
        return Engine.start(new EngineSettings(
                quotas,
                awaitsDefinitions,
                enabled,
                store,
                timeSource,
                executor,
                zone,
                maxKeys,
                maxBlockedThreads,
                isBoundedPoolThread,
                isEventLoop,
                keySources,
                signals,
                classifiers,
                listeners,
                waitListeners,
                spendListeners,
                alertListeners,
                new LedgerSettings(
                        Optional.ofNullable(ledgerRetention), recordRetention, maxRecords, units, traceIdSupplier),
                QuotasBuilder::collectQuotaSpecs));
    }

    private static Map<String, QuotaSpec> collectQuotaSpecs(Consumer<QuotasBuilder> configuration) {
        QuotasBuilder builder = new QuotasBuilder();
        configuration.accept(builder);
        return builder.quotas;
    }
}
