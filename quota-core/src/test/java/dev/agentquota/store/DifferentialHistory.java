package dev.agentquota.store;

import static java.util.Objects.requireNonNull;
import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.limit.BudgetStatus;
import dev.agentquota.limit.ExactAmounts;
import dev.agentquota.limit.Limit;
import dev.agentquota.limit.LimitGrammar;
import dev.agentquota.limit.LimitSet;
import dev.agentquota.limit.WindowCalendar;
import dev.agentquota.store.local.LocalStore;
import java.math.BigDecimal;
import java.time.Duration;
import java.time.ZoneId;
import java.time.temporal.ChronoUnit;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Random;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Stream;

/**
 * A differential test: over a random history, a shared store on the client's clock must give the same results and
 * balances as the local store.
 */
public final class DifferentialHistory {
    private static final List<String> UNITS = List.of("requests", "tokens", "usd");
    private static final List<String> KEYS = List.of("a", "b", "c:{d}%");

    private record GrantPair(Grant local, Grant shared, Set<String> unsettledUnits) {}

    private final Random random;
    private final TestHost host = new TestHost();
    private final LocalStore local = new LocalStore();
    private final QuotaStore shared;
    private final List<UsageScope> scopes = new ArrayList<>();
    private final Map<UsageScope, LimitSet> limits = new HashMap<>();
    private final List<GrantPair> openGrants = new ArrayList<>();
    private final List<String> trace = new ArrayList<>();
    private final double amountScale;

    /** Restricts the history to claims on one token bucket, several at a time. */
    private final boolean simpleClaimsOnly;

    /** Gives each scope one calendar budget, as most cost budgets have. */
    private final boolean singleBudgetsOnly;

    public DifferentialHistory(int seed, QuotaStore shared) {
        this.random = new Random(seed * 7919L);
        this.shared = shared;
        this.simpleClaimsOnly = seed % 5 == 0;
        this.singleBudgetsOnly = seed % 5 == 1;
        this.amountScale = pickRandom(List.of(0.5, 10.0, 1000.0, 3e5, 1e11));
        local.open(host);
        shared.open(host);
        for (String quota : List.of("one", "two")) {
            for (String name : List.of("keys", "total", "scaled")) {
                UsageScope scope =
                        new UsageScope(quota, name, "", 1_000_000, "", UsageScope.FailurePolicy.DENY, 10_000_000);
                scopes.add(scope);
                reconfigureScope(scope);
            }
        }
    }

    private <T> T pickRandom(List<T> choices) {
        return choices.get(random.nextInt(choices.size()));
    }

    public void runSteps(int stepCount) {
        for (int step = 0; step < stepCount; step++) {
            int percentile = random.nextInt(100);
            if (simpleClaimsOnly && percentile < 30) {
                acquireConcurrentClaims();
            } else if (percentile < 45) {
                acquireRandomClaim();
            } else if (percentile < 70 && !openGrants.isEmpty()) {
                settleGrants(pickRandom(openGrants), random.nextBoolean());
            } else if (percentile < (singleBudgetsOnly ? 71 : 74) && !simpleClaimsOnly) {
                addRandomCredit();
            } else if (percentile < 77 && !simpleClaimsOnly) {
                applyRandomCorrection();
            } else if (percentile < 90) {
                long micros = (long) Math.pow(10, random.nextDouble(0, random.nextInt(20) == 0 ? 13 : 7.5));
                trace.add("idle " + micros);
                host.time.advance(Duration.of(micros, ChronoUnit.MICROS));
            } else if (percentile < 96) {
                reconfigureScope(pickRandom(scopes));
            } else if (percentile < 98) {
                lowerRemaining();
            } else {
                resetRandomKey();
            }
            assertSameBalances();
        }
        List.copyOf(openGrants).forEach(grantPair -> settleGrants(grantPair, true));
    }

    private void reconfigureScope(UsageScope scope) {
        // A call in the same microsecond as a change counts as after it, but a cached denial does not update the store.
        host.time.advance(Duration.of(1, ChronoUnit.MICROS));
        List<Limit> ownLimits = new ArrayList<>();
        for (int n = simpleClaimsOnly || singleBudgetsOnly ? 1 : random.nextInt(1, 4); n > 0; n--) {
            Limit limit = !simpleClaimsOnly && !singleBudgetsOnly && random.nextInt(4) == 0
                    ? Limit.ofConcurrency(Limit.SLOTS, random.nextInt(1, 8))
                    : createRandomRate();
            Limit limitWithRole = scope.getName().equals("scaled") ? limit.multiplyBy(0.9, Limit.Role.SCALED) : limit;
            if (ownLimits.stream().noneMatch(limitWithRole::isCompatibleWith)) {
                ownLimits.add(limitWithRole);
            }
        }
        List<Limit> trackedBudgets =
                simpleClaimsOnly || singleBudgetsOnly || scope.getName().equals("scaled")
                        ? List.of()
                        : Stream.of(createRandomRate()).filter(Limit::isBudget).toList();
        boolean hasLoans = !simpleClaimsOnly && scope.getName().equals("keys") && random.nextBoolean();
        limits.put(
                scope,
                LimitSet.of(
                                ownLimits,
                                trackedBudgets,
                                limit -> hasLoans && !limit.isBudget() ? limit.multiplyBy(2, Limit.Role.LOAN) : null)
                        .withChangeTime(limits.get(scope), host.getNowMicros()));
        trace.add(scope.getQuota() + " " + scope.getName() + " " + ownLimits + " counting " + trackedBudgets
                + (hasLoans ? " with loans" : ""));
    }

    private Limit createRandomRate() {
        if (simpleClaimsOnly) {
            String limit = random.nextInt(3, 40) + pickRandom(List.of("/s", "/s", "/3s", "/s leaky-bucket"));
            return LimitGrammar.parseRates(limit, WindowCalendar.UTC).limits().get(0);
        }
        if (singleBudgetsOnly) {
            String budget =
                    BigDecimal.valueOf(amountScale * random.nextInt(1, 10)).toPlainString() + " usd/month";
            return LimitGrammar.parseRates(budget, WindowCalendar.UTC).limits().getFirst();
        }
        String unit = pickRandom(UNITS);
        double amount = unit.equals("requests") ? random.nextInt(3, 40) : amountScale * random.nextInt(1, 10);
        String period = pickRandom(List.of("s", "7s", "min", "min", "day", "month"));
        String algorithm =
                pickRandom(List.of("token-bucket", "token-bucket", "sliding-window", "fixed-window", "leaky-bucket"));
        return LimitGrammar.parseRates(
                        BigDecimal.valueOf(amount).toPlainString() + " " + unit + "/" + period + " " + algorithm,
                        WindowCalendar.of(ZoneId.of("America/New_York")))
                .limits()
                .get(0);
    }

    private ClaimItem createItem(UsageScope scope, String key, Costs costs, ClaimItem.LimitFilter limitFilter) {
        return new ClaimItem(
                scope,
                scope.getName().equals("keys") ? key : null,
                limits.get(scope),
                costs,
                limitFilter,
                pickRandom(List.of(0.0, 0.0, 0.1)),
                0.2,
                random.nextInt(4) > 0,
                false);
    }

    private double createRandomAmount() {
        return random.nextInt(8) == 0 ? 0 : amountScale * random.nextInt(1, 1000) / 1000;
    }

    private void acquireRandomClaim() {
        double usd = createRandomAmount();
        Costs costs = Costs.NONE.with("tokens", createRandomAmount()).with("usd", usd, usd + createRandomAmount());
        String key = pickRandom(KEYS);
        ClaimItem.LimitFilter limitFilter = random.nextInt(6) == 0
                ? pickRandom(List.of(ClaimItem.LimitFilter.values()))
                : ClaimItem.LimitFilter.ALL;
        ClaimItem[] items = scopes.stream()
                .filter(scope -> random.nextInt(3) == 0)
                .map(scope -> createItem(scope, key, costs, limitFilter))
                .toArray(ClaimItem[]::new);
        if (items.length == 0) {
            return;
        }
        Claim claim = new Claim(items, 2, Claim.NOT_WAITING);
        trace.add("take " + key + " " + costs.getAmount("tokens") + " " + costs.getAmount("usd") + " "
                + costs.getBudgetAmount("usd")
                + " " + limitFilter + " "
                + Stream.of(items)
                        .map(item ->
                                item.scope().getQuota() + " " + item.scope().getName())
                        .toList());
        if (random.nextInt(4) == 0) {
            Optional<Denial> localDenial = local.checkClaim(claim).join();
            Optional<Denial> sharedDenial = shared.checkClaim(claim).join();
            assertThat(sharedDenial.isPresent()).as(this::formatTrace).isEqualTo(localDenial.isPresent());
            localDenial.ifPresent(denial -> assertSameDenial(sharedDenial.orElseThrow(), denial));
        }
        AcquireResult expected = local.tryAcquire(claim);
        AcquireResult actual = shared.tryAcquire(claim);
        assertThat(actual).as(this::formatTrace).isInstanceOf(expected instanceof Grant ? Grant.class : Denial.class);
        if (expected instanceof Grant grant) {
            for (int i = 0; i < 2 * items.length; i++) {
                assertThat(((Grant) actual).isBorrowed(i / 2, i % 2 == 0))
                        .as(this::formatTrace)
                        .isEqualTo(grant.isBorrowed(i / 2, i % 2 == 0));
            }
            openGrants.add(new GrantPair(grant, (Grant) actual, new HashSet<>(List.of("tokens", "usd"))));
        } else {
            assertSameDenial((Denial) actual, (Denial) expected);
        }
    }

    private void acquireConcurrentClaims() {
        List<Claim> claims = Stream.generate(() -> createItem(
                        scopes.get(random.nextInt(2)), pickRandom(KEYS), Costs.NONE, ClaimItem.LimitFilter.ALL))
                .limit(random.nextInt(1, 12))
                .map(item -> new Claim(new ClaimItem[] {item}, 2, Claim.NOT_WAITING))
                .toList();
        trace.add("take "
                + claims.stream().map(claim -> describeItem(claim.getItem(0))).toList());
        List<CompletableFuture<List<AcquireResult>>> actual = claims.stream()
                .map(claim -> shared.acquireBatch(List.of(claim)))
                .toList();
        assertThat(actual.stream()
                        .map(results -> results.join().get(0) instanceof Grant)
                        .toList())
                .as(this::formatTrace)
                .isEqualTo(claims.stream()
                        .map(claim -> local.tryAcquire(claim) instanceof Grant)
                        .toList());
    }

    private void assertSameDenial(Denial actual, Denial expected) {
        assertThat(actual)
                .as(this::formatTrace)
                .extracting(
                        Denial::kind,
                        Denial::itemIndex,
                        Denial::limit,
                        Denial::retryAfterMicros,
                        Denial::wakeAfterMicros)
                .containsExactly(
                        expected.kind(),
                        expected.itemIndex(),
                        expected.limit(),
                        expected.retryAfterMicros(),
                        computeExpectedWakeMicros(expected));
        // A cached denial reports slightly stale usage. The balances are compared after every step.
        assertThat(actual.used()).as(this::formatTrace).isGreaterThanOrEqualTo(expected.used());
        assertThat(actual.minWaitMicros()).as(this::formatTrace).isEqualTo(expected.minWaitMicros());
    }

    private void settleGrants(GrantPair grants, boolean close) {
        boolean releasesFirst = random.nextInt(4) == 0;
        Costs costsBeforeClose = Costs.NONE;
        Costs costsAfterClose = Costs.NONE;
        Costs settled = Costs.NONE;
        for (String unit : List.of("tokens", "usd")) {
            if (grants.unsettledUnits.contains(unit) && random.nextBoolean()) {
                costsBeforeClose = costsBeforeClose.with(unit, createRandomAmount());
                grants.unsettledUnits.remove(unit);
            }
            if (grants.unsettledUnits.contains(unit)) {
                costsAfterClose = costsAfterClose.with(unit, createRandomAmount());
            } else {
                settled = settled.with(unit, 0);
            }
        }
        trace.add("finish " + openGrants.indexOf(grants) + " " + costsBeforeClose.getAmount("tokens") + " "
                + costsBeforeClose.getAmount("usd") + " " + close);
        for (Grant grant : List.of(grants.local, grants.shared)) {
            if (releasesFirst) {
                grant.releaseSlots();
            }
            grant.settle(costsBeforeClose);
            if (close) {
                grant.close(settled);
                grant.chargeExcess(costsAfterClose);
            }
        }
        if (close) {
            openGrants.remove(grants);
        }
    }

    private void addRandomCredit() {
        ClaimItem item = ClaimItem.of(scopes.get(0), pickRandom(KEYS), limits.get(scopes.get(0)));
        String unit = pickRandom(UNITS);
        double amount = (unit.equals("requests") ? random.nextInt(1, 9) : createRandomAmount())
                * pickRandom(List.of(1, 1, 3, -1));
        StoredRecord entry = createOperationRecord(RecordKind.CREDIT, item, unit, amount);
        assertThat(shared.applyCredit(item, entry).join())
                .as(this::formatTrace)
                .isEqualTo(local.applyCredit(item, entry).join());
    }

    private void applyRandomCorrection() {
        List<ClaimItem> items = List.of(
                ClaimItem.of(scopes.get(0), pickRandom(KEYS), limits.get(scopes.get(0))),
                ClaimItem.of(scopes.get(1), null, limits.get(scopes.get(1))));
        StoredRecord correction = createOperationRecord(
                RecordKind.CORRECTION, items.getFirst(), "usd", createRandomAmount() * pickRandom(List.of(1, -1)));
        assertThat(shared.applyCorrection(items, correction).join())
                .as(this::formatTrace)
                .isEqualTo(local.applyCorrection(items, correction).join());
    }

    private StoredRecord createOperationRecord(RecordKind kind, ClaimItem item, String unit, double amount) {
        String id = "id" + random.nextInt(40);
        trace.add(kind + " " + id + " " + item.key() + " " + amount + " " + unit);
        return StoredRecord.ofOperation(
                "one",
                id,
                kind,
                host.getNowMicros(),
                host.toEpochDay(host.getNowMicros()),
                requireNonNull(item.key()),
                List.of(RecordAmount.of(unit, ExactAmounts.fromDouble(amount))));
    }

    private void lowerRemaining() {
        ClaimItem item = createItem(pickRandom(scopes), pickRandom(KEYS), Costs.NONE, ClaimItem.LimitFilter.ALL);
        double remaining = createRandomAmount();
        trace.add("lower " + item.scope().getQuota() + " " + item.scope().getName() + " to " + remaining);
        local.lowerRemaining(item, "tokens", remaining);
        shared.lowerRemaining(item, "tokens", remaining);
    }

    private void resetRandomKey() {
        UsageScope scope = pickRandom(scopes);
        String key = random.nextBoolean() ? pickRandom(KEYS) : null;
        trace.add("reset " + scope.getQuota() + " " + key);
        local.resetUsage(scope, key).join();
        shared.resetUsage(scope, key).join();
    }

    private void assertSameBalances() {
        List<ClaimItem> items = scopes.stream()
                .flatMap(scope -> KEYS.stream()
                        .map(key ->
                                ClaimItem.of(scope, scope.getName().equals("keys") ? key : null, limits.get(scope))))
                .distinct()
                .toList();
        List<UsageReading> expected = local.readUsage(items).join();
        List<UsageReading> actual = shared.readUsage(items).join();
        for (int i = 0; i < items.size(); i++) {
            ClaimItem item = items.get(i);
            assertThat(actual.get(i).used())
                    .as(() -> formatTrace() + "\n" + describeItem(item) + " "
                            + item.limits().getEnforced())
                    .containsExactly(expected.get(i).used());
            assertThat(normalizeBudgets(actual.get(i).budgets()))
                    .as(() -> formatTrace() + "\n" + describeItem(item))
                    .isEqualTo(normalizeBudgets(expected.get(i).budgets()));
        }
    }

    /** Gives equal decimals the same scale. */
    private static List<BudgetStatus> normalizeBudgets(List<BudgetStatus> budgets) {
        return budgets.stream().map(DifferentialHistory::normalizeBudget).toList();
    }

    private static BudgetStatus normalizeBudget(BudgetStatus status) {
        BudgetStatus.CreditStatus credit = status.creditStatus();
        return new BudgetStatus(
                status.budget(),
                status.usesCredit(),
                status.used(),
                status.unsettled(),
                status.surplusNanos(),
                new BudgetStatus.CreditStatus(
                        credit.balance().setScale(9),
                        credit.held().setScale(9),
                        credit.drawn().setScale(9),
                        credit.granted()),
                status.resetsAt());
    }

    private static String describeItem(ClaimItem item) {
        return item.scope().getQuota() + " " + item.scope().getName() + " " + item.key();
    }

    private String formatTrace() {
        return String.join("\n", trace);
    }

    /** A shared store makes its waiters poll after 0.5 to 2 seconds. */
    private static long computeExpectedWakeMicros(Denial denial) {
        return Math.min(denial.wakeAfterMicros(), Math.max(500_000, Math.min(denial.minWaitMicros(), 2_000_000)));
    }
}
