package dev.agentquota.internal.plan;

import dev.agentquota.Priority;
import dev.agentquota.limit.Limit;
import dev.agentquota.store.Claim;
import dev.agentquota.store.ClaimItem;
import java.util.Arrays;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/** Builds the store's {@link Claim} from a call's quota plans. */
public final class ClaimFactory {
    public static final long BORROW_ALL_MASK = -1;

    /** Supplies the items that replace a quota's total item. An element is null if that item is not needed. */
    @FunctionalInterface
    public interface AdaptedItemProvider {
        @Nullable
        ClaimItem[] getAdaptedItems(QuotaPlan quotaPlan, Priority priority);
    }

    /** Unlike a list, returns its backing array without a copy if it is full, as it is with one item per quota. */
    private static final class ItemArrayBuilder {
        private ClaimItem[] items;
        private int size;

        ItemArrayBuilder(int expectedSize) {
            items = new ClaimItem[expectedSize];
        }

        void add(@Nullable ClaimItem item) {
            if (item != null) {
                items = size < items.length ? items : Arrays.copyOf(items, size + 1);
                items[size++] = item;
            }
        }

        ClaimItem[] toArray() {
            return size == items.length ? items : Arrays.copyOf(items, size);
        }
    }

    private ClaimFactory() {}

    /**
     * Creates a claim with the enforced items of all {@code quotaPlans}.
     *
     * @param borrowMask bit {@code i} is set if {@code quotaPlans[i]} may borrow
     * @param adaptedItems called for each quota that has adaptations; if null, the configured limits apply
     */
    public static Claim createClaim(
            QuotaPlan[] quotaPlans,
            Priority priority,
            long borrowMask,
            long waitingSince,
            @Nullable AdaptedItemProvider adaptedItems) {
        ItemArrayBuilder items = new ItemArrayBuilder(quotaPlans.length);
        for (int i = 0; i < quotaPlans.length; i++) {
            QuotaPlan quotaPlan = quotaPlans[i];
            if (quotaPlan.enforcesKey()) {
                items.add(quotaPlan.createOwnKeyItem((borrowMask & (1L << i)) != 0));
            }
            if (quotaPlan.enforcesTotal()
                    && adaptedItems != null
                    && quotaPlan.config().hasAdaptations()) {
                for (ClaimItem item : adaptedItems.getAdaptedItems(quotaPlan, priority)) {
                    items.add(item);
                }
            } else if (quotaPlan.enforcesTotal()) {
                items.add(quotaPlan.createTotalItem(priority));
            }
            if (quotaPlan.enforcesKey()) {
                items.add(quotaPlan.getRunItem());
            }
        }
        return new Claim(items.toArray(), priority.level(), waitingSince);
    }

    /** Creates a claim with the items of {@code quotaPlan} that are in shadow mode. They use no credit. */
    public static Claim createShadowClaim(QuotaPlan quotaPlan, Priority priority) {
        ItemArrayBuilder items = new ItemArrayBuilder(1);
        ClaimItem keyItem = quotaPlan.createOwnKeyItem(true);
        items.add(keyItem == null ? null : keyItem.withLimits(keyItem.limits().withoutCredit()));
        items.add(quotaPlan.enforcesTotal() ? null : quotaPlan.createTotalItem(priority));
        items.add(quotaPlan.getRunItem());
        return new Claim(items.toArray(), priority.level(), Claim.NOT_WAITING);
    }

    /**
     * Returns the first limit of {@code claimItem} whose capacity is below the cost, even with borrowing, or null. Budgets
     * that accept credit are skipped, since only the store knows the credit.
     */
    public static @Nullable Limit findOversizedLimit(ClaimItem claimItem) {
        ClaimItem item = claimItem.withoutHeldCosts();
        for (int i = 0; i < item.limits().getNonLoanCount(); i++) {
            int loanIndex = item.limits().getLoanIndex(i);
            if (item.computeMaxUsage(i, false) < 0
                    && !item.usesCredit(item.limits().get(i))
                    && (loanIndex < 0 || item.computeMaxUsage(loanIndex, false) < 0)) {
                return item.limits().get(i);
            }
        }
        return null;
    }

    /** Creates a claim on only the budgets of {@code claim}, which are charged even if they are exhausted. */
    public static Claim createBudgetOnlyClaim(Claim claim) {
        return new Claim(
                IntStream.range(0, claim.size())
                        .mapToObj(claim::getItem)
                        .filter(item -> item.limitFilter() != ClaimItem.LimitFilter.CONCURRENCY)
                        .filter(item -> IntStream.range(0, item.limits().getNonLoanCount())
                                .anyMatch(i -> item.limits().get(i).isBudget()))
                        .map(item -> item.withLimitFilter(ClaimItem.LimitFilter.BUDGETS))
                        .toArray(ClaimItem[]::new),
                claim.getUrgency(),
                Claim.NOT_WAITING);
    }
}
