package dev.agentquota.internal.plan;

import static java.util.Objects.requireNonNull;

import dev.agentquota.Caller;
import dev.agentquota.Priority;
import dev.agentquota.QuotaConfigurationException;
import dev.agentquota.QuotaRequest;
import dev.agentquota.internal.call.ContextFrame;
import dev.agentquota.internal.call.InternalFieldAccess;
import dev.agentquota.internal.call.OrphanState;
import dev.agentquota.internal.call.QuotaKeys;
import dev.agentquota.internal.call.Run;
import dev.agentquota.internal.call.RunUsage;
import dev.agentquota.internal.call.SharedCall;
import dev.agentquota.internal.config.EnforcementMode;
import dev.agentquota.internal.config.KeyPolicy;
import dev.agentquota.internal.config.LedgerSettings;
import dev.agentquota.internal.config.PlanDependency;
import dev.agentquota.internal.config.Quota;
import dev.agentquota.internal.config.QuotaCatalog;
import dev.agentquota.internal.config.QuotaConfig;
import dev.agentquota.internal.keys.KeySettingsManager;
import dev.agentquota.internal.keys.KeySettingsSnapshot;
import dev.agentquota.internal.runs.RunLimitManager;
import dev.agentquota.internal.runs.RunLimitPlan;
import dev.agentquota.internal.runs.StartedRuns;
import dev.agentquota.internal.support.EngineLog;
import dev.agentquota.internal.support.MessageText;
import dev.agentquota.internal.support.Micros;
import dev.agentquota.limit.Limit;
import dev.agentquota.spi.MissingCallerException;
import dev.agentquota.spi.MissingKeyException;
import dev.agentquota.store.Costs;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.TimeUnit;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Resolves a request's keys, tiers, priority and maximum wait, and validates that it supplies the keys and costs that
 * its quotas require.
 */
public final class Planner {
    private static final long DEFAULT_MAX_WAIT_MICROS = TimeUnit.SECONDS.toMicros(30);
    private static final int MAX_QUOTA_COUNT = Long.SIZE;

    private final QuotaCatalog catalog;
    private final KeySettingsManager keySources;
    private final StartedRuns startedRuns;
    private final RunLimitManager runLimits;
    private final LedgerSettings ledgerSettings;
    private final boolean enabled;
    private final RunUsage runUsage = new RunUsage();

    /** Replaced on every settings change, which invalidates all plans at once. */
    private volatile Object epoch = new Object();

    private volatile boolean closed;

    public Planner(
            QuotaCatalog catalog,
            KeySettingsManager keySources,
            StartedRuns startedRuns,
            RunLimitManager runLimits,
            LedgerSettings ledgerSettings,
            boolean enabled) {
        this.ledgerSettings = ledgerSettings;
        this.runLimits = runLimits;
        this.startedRuns = startedRuns;
        this.keySources = keySources;
        this.catalog = catalog;
        this.enabled = enabled;
    }

    public void invalidatePlans() {
        epoch = new Object();
    }

    /** Makes every later plan a shutdown refusal. Returns false if the planner was already closed. */
    public synchronized boolean close() {
        boolean wasOpen = !closed;
        closed = true;
        invalidatePlans();
        return wasOpen;
    }

    public boolean isClosed() {
        return closed;
    }

    public CallPlan planCall(QuotaRequest request, @Nullable ContextFrame frame) {
        Caller explicitCaller = InternalFieldAccess.getOptions(request).enclosingCaller();
        CallPlan plan = getOrBuildPlan(
                request, explicitCaller != null ? explicitCaller : ContextFrame.getCaller(frame, Caller.none()));
        if (plan.runLimitedQuota != null && mayBeSubAgent(plan)) {
            Caller caller =
                    explicitCaller != null ? explicitCaller : ContextFrame.markIfPooled(frame, plan.outerCaller);
            if (InternalFieldAccess.getOrphanState(caller) == OrphanState.POOLED) {
                throw createMissingCallerException(plan.runLimitedQuota);
            }
        }
        return plan;
    }

    /** A tool that starts elsewhere does not interrupt a tool loop that has started. */
    private boolean mayBeSubAgent(CallPlan plan) {
        return runUsage.hasExplicitRun() || (RunUsage.isToolRunning() && (plan.run == null || !plan.run.hasStarted()));
    }

    @SuppressWarnings("ReferenceEquality") // compares identity
    CallPlan getOrBuildPlan(QuotaRequest request, Caller outerCaller) {
        if (InternalFieldAccess.getCachedPlan(request) instanceof CallPlan cached
                && cached.epoch == epoch
                && cached.outerCaller == outerCaller
                && cached.allLookupsMatch(PlanDependency::isReusable)
                && (!cached.isLedgerEnabled
                        || Objects.equals(
                                cached.traceId, ledgerSettings.traceIdSupplier().get()))) {
            return cached;
        }
        CallPlan plan = buildPlan(request, outerCaller, List.of(), null, true, ledgerSettings.traceIdSupplier());
        checkNoShardConflict(plan);
        InternalFieldAccess.setCachedPlan(request, plan);
        return plan;
    }

    private static void checkNoShardConflict(CallPlan plan) {
        for (QuotaPlan quotaPlan : plan.quotaPlans) {
            String conflict = quotaPlan.quota().getShardConflict();
            if (conflict != null && quotaPlan.enforcesTotal()) {
                throw new QuotaConfigurationException(quotaPlan.quota().name, "shard", conflict);
            }
        }
    }

    /** Checks that all alternatives of one call are in the same shard, so that they can be decided sequentially. */
    public static void checkAlternatives(List<CallPlan> plans) {
        for (CallPlan plan : plans) {
            if (plan.quotaPlans.length > 0) {
                checkSameShard(plans.get(0).quotaPlans[0], plan.quotaPlans[0]);
            }
        }
    }

    /** Plans a call that re-enters the slots of the enclosing calls on {@code frame}. */
    public CallPlan planNested(QuotaRequest request, @Nullable ContextFrame frame) {
        CallPlan plan = planCall(request, frame);
        List<SlotHolder> enclosing = ContextFrame.findSlotHolders(frame, SlotHolder.class);
        if (enclosing.isEmpty()) {
            return plan;
        }
        List<SlotHolder> slotHolders = new ArrayList<>(enclosing);
        slotHolders.removeIf(holder -> Stream.of(plan.quotaPlans).noneMatch(holder::holdsSlotFor));
        return slotHolders.isEmpty()
                ? plan
                : buildPlan(request, plan.outerCaller, slotHolders, null, true, () -> plan.traceId);
    }

    /**
     * Returns {@code plan} with what a {@link SharedAdmission} of its caller has already acquired. If the result has a {@link
     * CallPlan#share}, that must be cancelled unless the call is admitted.
     */
    public CallPlan applyPermitShare(CallPlan plan, boolean isBlocking) {
        List<SharedCall> sharedCalls =
                InternalFieldAccess.getAncestors(plan.outerCaller).sharedCalls();
        for (int i = 0; i < sharedCalls.size(); i++) {
            PermitShare share = ((SharedAdmission) sharedCalls.get(i)).takeShare(plan, isBlocking);
            if (share != null) {
                return planWithShare(plan, share);
            }
        }
        return plan;
    }

    private CallPlan planWithShare(CallPlan plan, PermitShare share) {
        List<SlotHolder> slotHolders = Stream.concat(Stream.ofNullable(share.slotHolder()), plan.slotHolders.stream())
                .distinct()
                .toList();
        try {
            return buildPlan(plan.request, plan.outerCaller, slotHolders, share, true, () -> plan.traceId);
        } catch (RuntimeException e) {
            share.admission().cancelShare(share);
            throw e;
        }
    }

    public CallPlan planResume(CallPlan admittedPlan) {
        return buildPlan(
                admittedPlan.request, admittedPlan.outerCaller, admittedPlan.slotHolders, null, false, () -> null);
    }

    /** Records that a call of {@code run} has been admitted. */
    public void recordAdmission(CallPlan plan, Run run) {
        for (QuotaPlan quotaPlan : plan.quotaPlans) {
            if (quotaPlan.runLimitPlan() != null) {
                quotaPlan.runLimitPlan().recordAdmission();
            }
        }
        startedRuns.recordAdmission(run);
    }

    @SuppressWarnings("ReferenceEquality") // compares identity
    public boolean isCurrent(CallPlan plan) {
        return plan.epoch == epoch && plan.allLookupsMatch(lookupResult -> !lookupResult.isSuperseded());
    }

    /**
     * Refreshes and validates {@code plan} after its {@linkplain CallPlan#getPendingLookups lookups} have completed or
     * timed out.
     */
    public CallPlan replanAfterLookups(CallPlan plan) {
        CallPlan currentPlan = refreshPlan(plan, plan.outerCaller);
        for (QuotaPlan quotaPlan : currentPlan.quotaPlans) {
            checkNoMissingUnit(
                    quotaPlan.quota(),
                    currentPlan.isNewCall ? quotaPlan.policy().findMissingUnit(quotaPlan.costs()) : null);
        }
        return currentPlan;
    }

    /**
     * Returns the plan of a waiting call under the current settings. A {@code per-run} limit that was added while it waited
     * does not require it to have a known run.
     */
    public CallPlan refreshPlan(CallPlan plan) {
        return refreshPlan(plan, InternalFieldAccess.withOrphanState(plan.outerCaller, OrphanState.NONE));
    }

    private CallPlan refreshPlan(CallPlan plan, Caller outerCaller) {
        return isCurrent(plan)
                ? plan
                : buildPlan(
                        plan.request, outerCaller, plan.slotHolders, plan.share, plan.isNewCall, () -> plan.traceId);
    }

    private CallPlan buildPlan(
            QuotaRequest request,
            Caller outerCaller,
            List<SlotHolder> slotHolders,
            @Nullable PermitShare share,
            boolean isNewCall,
            Supplier<@Nullable String> traceIdSupplier) {
        Object planEpoch = epoch;
        Caller caller = InternalFieldAccess.getOptions(request).requestCaller().mergeWithOuter(outerCaller);
        Run run = InternalFieldAccess.getRun(caller);
        if (run != null) {
            startedRuns.restoreStartedState(run);
        }
        int quotaCount = 0;
        for (QuotaRequest current = request;
                enabled && current != null;
                current = InternalFieldAccess.getNext(current)) {
            quotaCount++;
        }
        if (quotaCount > MAX_QUOTA_COUNT) {
            throw new IllegalArgumentException("A call names at most " + MAX_QUOTA_COUNT + " quotas");
        }
        QuotaPlan[] quotaPlans = new QuotaPlan[quotaCount];
        QuotaRequest current = request;
        for (int i = 0; i < quotaCount; i++) {
            quotaPlans[i] = buildQuotaPlan(requireNonNull(current), caller, slotHolders, share, isNewCall);
            checkSameShard(quotaPlans[0], quotaPlans[i]);
            current = InternalFieldAccess.getNext(current);
        }
        QuotaPlan[] requiredPlans = isNewCall
                ? quotaPlans
                : Stream.of(quotaPlans).filter(QuotaPlan::needsSlot).toArray(QuotaPlan[]::new);
        return new CallPlan(
                planEpoch,
                request,
                outerCaller,
                slotHolders,
                share,
                isNewCall,
                requiredPlans,
                resolvePriority(quotaPlans, caller),
                resolveMaxWait(quotaPlans, outerCaller, request),
                traceIdSupplier,
                closed);
    }

    private QuotaPlan buildQuotaPlan(
            QuotaRequest request,
            Caller caller,
            List<SlotHolder> slotHolders,
            @Nullable PermitShare share,
            boolean isNewCall) {
        Quota quota = catalog.getQuota(InternalFieldAccess.getQuota(request));
        QuotaConfig config = quota.getConfig();
        Costs costs = ledgerSettings.units().expandCosts(InternalFieldAccess.getCosts(request));
        boolean mayEscapeRun = isNewCall
                && InternalFieldAccess.getOrphanState(caller) == OrphanState.ORPHANED
                && config.mode != EnforcementMode.SHADOW;
        if (mayEscapeRun && config.hasRunLimits) {
            throw createMissingCallerException(quota);
        }
        String key = InternalFieldAccess.getKey(request) != null
                ? InternalFieldAccess.getKey(request)
                : resolveKey(caller, quota, config);
        checkNoMissingUnit(quota, quota.findMissingUnit(costs));
        if (config.keySettings != null && costs.hasUnit(Limit.USD)) {
            keySources.trackMoneySpend(quota);
        }
        KeySettingsSnapshot keyLookup = keySources.getSnapshot(quota, config, key, caller.tier());
        KeyPolicy sourcePolicy = keyLookup == null ? null : keyLookup.getPolicy();
        // A policy with a pending lookup is validated later, in replanAfterLookups.
        if (keyLookup != null && keyLookup.getPendingLookup() == null && sourcePolicy != null) {
            checkNoMissingUnit(quota, sourcePolicy.findMissingUnit(costs));
        }
        KeyPolicy policy = sourcePolicy != null ? sourcePolicy : config.resolvePolicy(key, caller.tier());
        if (mayEscapeRun && !policy.runLimit().isUnlimited()) {
            throw createMissingCallerException(quota);
        }
        Run run = isNewCall ? InternalFieldAccess.getRun(caller) : null;
        if (run != null
                && config.kvCacheTokens > 0
                && config.mode != EnforcementMode.SHADOW
                && !costs.hasUnit(Limit.INPUT_TOKENS)) {
            checkNoMissingUnit(quota, Limit.INPUT_TOKENS);
        }
        QuotaPlan payingPlan = share == null ? null : share.findPayingPlan(quota);
        boolean isRunPaid =
                share != null && payingPlan != null && costs.isEmpty() && Objects.equals(run, share.ownerPlan().run);
        boolean isKeyPaid = payingPlan != null && Objects.equals(key, payingPlan.key());
        RunLimitPlan runLimitPlan =
                run == null || isRunPaid ? null : runLimits.planRunLimit(run, quota, config, policy, costs);
        checkNoMissingUnit(quota, runLimitPlan == null ? null : runLimitPlan.runLimit.findMissingUnit(costs));

        Costs totalHeldCosts = findHeldCosts(slotHolders, quota, null);
        Costs keyHeldCosts = findHeldCosts(slotHolders, quota, key == null ? QuotaPlan.ANONYMOUS_KEY : key);
        return new QuotaPlan(
                quota,
                config,
                policy,
                keyLookup,
                runLimitPlan,
                key,
                costs,
                LimitKinds.of(isNewCall && payingPlan == null, config.total, costs, totalHeldCosts),
                LimitKinds.of(isNewCall && !isKeyPaid, policy.limits(), costs, keyHeldCosts),
                totalHeldCosts,
                keyHeldCosts);
    }

    private static MissingCallerException createMissingCallerException(Quota quota) {
        return new MissingCallerException("Quota " + MessageText.quote(quota.name)
                + " has a per-run limit, but the call's run is unknown: it was made in an unwrapped task of a thread pool"
                + " or a scheduler, on a platform thread that a run started, or on a thread that outlived the scope"
                + " whose caller it inherited. "
                + MissingCallerException.WRAPPER_HINT
                + ". For independent work, start a run with @AgentRun or Caller.withRun, or wrap the task with"
                + " Caller.none().wrapTask");
    }

    /** Returns the largest cost in each unit among the calls that hold the slot, or null if none holds it. */
    private static @Nullable Costs findHeldCosts(List<SlotHolder> slotHolders, Quota quota, @Nullable String key) {
        Costs heldCosts = null;
        for (int i = 0; i < slotHolders.size(); i++) {
            if (slotHolders.get(i).holdsSlot(quota, key)) {
                Costs costs = slotHolders.get(i).getCosts(quota);
                heldCosts = heldCosts == null
                        ? costs
                        : costs.reduceUnits(
                                heldCosts,
                                (held, unit) -> held.with(unit, Math.max(held.getAmount(unit), costs.getAmount(unit))));
            }
        }
        return heldCosts;
    }

    /** In shadow mode, a missing cost counts as 0. */
    private void checkNoMissingUnit(Quota quota, @Nullable String missingUnit) {
        if (missingUnit != null && quota.getConfig().mode != EnforcementMode.SHADOW) {
            throw new IllegalArgumentException("Quota " + MessageText.quote(quota.name) + " limits " + missingUnit
                    + ", but the call gives no cost in that unit. Add cost(\""
                    + ledgerSettings.units().getBaseUnit(missingUnit)
                    + "\", estimate), even if it is 0");
        }
    }

    private static @Nullable String resolveKey(Caller caller, Quota quota, QuotaConfig config) {
        if (config.mode == EnforcementMode.SHADOW) {
            String defaultKey = config.resolveDefaultKey(caller);
            return defaultKey == null || defaultKey.length() > QuotaKeys.MAX_LENGTH
                    ? null
                    : QuotaKeys.normalizeKey(defaultKey);
        }
        String key = config.keyBy == null ? null : config.keyBy.resolveKey(caller);
        if (key == null && quota.getBaseConfig().limitsEveryKey) {
            throw new MissingKeyException("Quota " + MessageText.quote(quota.name)
                    + " has per-key limits, but the call has no key. "
                    + (config.keyBy == null
                            ? "Give it one, or set key-by to agent, tenant or user"
                            : "Give it one, or say which " + config.keyBy.name().toLowerCase(Locale.ROOT)
                                    + " is calling. " + MissingCallerException.WRAPPER_HINT));
        }
        return QuotaKeys.normalizeKey(config.resolveDefaultKey(caller));
    }

    private static void checkSameShard(QuotaPlan first, QuotaPlan other) {
        if (!first.config()
                .totalScope
                .getShard()
                .equals(other.config().totalScope.getShard())) {
            throw new QuotaConfigurationException(
                    other.quota().name,
                    "shard",
                    "one call cannot span shards, but this one also names " + MessageText.quote(first.quota().name)
                            + ". Give both quotas the same shard");
        }
    }

    private static Priority resolvePriority(QuotaPlan[] quotaPlans, Caller caller) {
        Priority combined = caller.priority();
        Priority fixed = null;
        for (QuotaPlan quotaPlan : quotaPlans) {
            // A quota in shadow mode must not change the call's priority on other quotas.
            if (quotaPlan.enforcesTotal() || quotaPlans.length == 1) {
                combined = Priority.combine(combined, quotaPlan.policy().priority());
                fixed = Priority.combine(fixed, quotaPlan.policy().fixedPriority());
            }
        }
        return fixed != null ? fixed : combined != null ? combined : Priority.NORMAL;
    }

    private static long resolveMaxWait(QuotaPlan[] quotaPlans, Caller outerCaller, QuotaRequest request) {
        Duration requestMaxWait = findRequestMaxWait(quotaPlans, request);
        Duration callerMaxWait = requestMaxWait != null ? requestMaxWait : outerCaller.maxWait();
        if (callerMaxWait != null) {
            return Micros.of(callerMaxWait);
        }
        long minMaxWaitMicros = Long.MAX_VALUE;
        for (QuotaPlan quotaPlan : quotaPlans) {
            if (quotaPlan.config().maxWaitMicros >= 0 && quotaPlan.enforcesTotal()) {
                minMaxWaitMicros = Math.min(minMaxWaitMicros, quotaPlan.config().maxWaitMicros);
            }
        }
        Duration defaultMaxWait = InternalFieldAccess.getOptions(request).defaultMaxWait();
        return minMaxWaitMicros != Long.MAX_VALUE
                ? minMaxWaitMicros
                : defaultMaxWait != null ? Math.max(0, Micros.of(defaultMaxWait)) : DEFAULT_MAX_WAIT_MICROS;
    }

    /** Returns the shortest maximum wait that {@code request} sets, except those that it sets only on quotas in shadow mode. */
    private static @Nullable Duration findRequestMaxWait(QuotaPlan[] quotaPlans, QuotaRequest request) {
        Map<String, Duration> maxWaitByQuota =
                InternalFieldAccess.getOptions(request).maxWaitByQuota();
        if (maxWaitByQuota == null) {
            return InternalFieldAccess.getOptions(request).requestCaller().maxWait();
        }
        Duration shortest = null;
        for (QuotaPlan quotaPlan : quotaPlans) {
            Duration maxWait = quotaPlan.enforcesTotal() ? maxWaitByQuota.get(quotaPlan.quota().name) : null;
            if (maxWait != null && (shortest == null || maxWait.compareTo(shortest) < 0)) {
                shortest = maxWait;
            }
        }
        return shortest;
    }

    public void validateExpectedCalls(String name, Set<String> units, boolean hasKey) {
        if (!enabled) {
            return;
        }
        Quota quota = catalog.getQuota(name);
        try {
            checkExpectedCalls(quota, units, hasKey);
        } catch (QuotaConfigurationException e) {
            if (quota.getBaseConfig().mode != EnforcementMode.SHADOW) {
                throw e;
            }
            EngineLog.warn("Calls will fail once quota " + MessageText.quote(name) + " leaves shadow mode", e);
        }
    }

    private void checkExpectedCalls(Quota quota, Set<String> units, boolean hasKey) {
        String name = quota.name;
        Costs costs = Costs.NONE;
        for (String unit : units) {
            costs = costs.with(unit, 0);
        }
        try {
            costs = ledgerSettings.units().expandCosts(costs);
        } catch (IllegalArgumentException e) {
            throw new QuotaConfigurationException(name, null, requireNonNull(e.getMessage()));
        }
        String missingUnit = quota.findMissingUnit(costs);
        for (String unit : quota.getBaseConfig().runUnits) {
            missingUnit = missingUnit != null || costs.hasUnit(unit) ? missingUnit : unit;
        }
        if (missingUnit != null) {
            throw new QuotaConfigurationException(
                    name,
                    null,
                    "it limits " + MessageText.quote(ledgerSettings.units().getBaseUnit(missingUnit))
                            + ", but the call gives no cost in that unit. Give it one, even 0");
        }
        if (!hasKey && quota.getBaseConfig().limitsEveryKey && quota.getBaseConfig().keyBy == null) {
            throw new QuotaConfigurationException(
                    name,
                    null,
                    "it has per-key limits, but nothing gives the call a key. Give it a key, or set key-by to agent, tenant or user");
        }
        if (!hasKey) {
            quota.expectKeylessCalls();
        }
    }
}
