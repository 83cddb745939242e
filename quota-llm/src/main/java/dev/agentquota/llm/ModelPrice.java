package dev.agentquota.llm;

import java.util.HashMap;
import java.util.Locale;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * The price of a model. Start with {@link #of}.
 *
 * <pre>{@code
 * ModelPrice.of(2.5, 10).with(BillableItem.AUDIO_INPUT, 32).withTier("priority", 1.75);
 * }</pre>
 *
 * <p>Media, hosted tools and tiers that it does not set have the model's built-in price.
 *
 * @param items the price of each item that is set, in the item's unit
 * @param tiers by tier, the multiplier of all prices except fees and hosted tools
 * @param longContextAbove the number of input tokens above which all of a request's tokens cost {@code longContext}
 */
public record ModelPrice(
        Map<BillableItem, Double> items,
        Map<String, Double> tiers,
        long longContextAbove,
        @Nullable ModelPrice longContext) {

    /**
     * Validates and copies the prices.
     *
     * @throws IllegalArgumentException if a price or a multiplier is negative or not finite
     */
    public ModelPrice {
        items = Map.copyOf(items);
        tiers = Map.copyOf(tiers);
        items.forEach((item, price) -> validateAmount("The price of " + item.getPropertyName(), price));
        tiers.forEach((tier, multiplier) -> validateAmount("The multiplier of tier " + tier, multiplier));
    }

    private static void validateAmount(String subject, double amount) {
        if (amount < 0 || !Double.isFinite(amount)) {
            throw new IllegalArgumentException(subject + " must be finite and not negative: " + amount);
        }
    }

    /** Creates a price in usd per million tokens, at which cached input costs as much as other input. */
    public static ModelPrice of(double input, double output) {
        return of(BillableItem.INPUT, input).with(BillableItem.OUTPUT, output);
    }

    /** Creates the price of a model that is not billed by tokens, such as {@code of(BillableItem.IMAGE, 0.04)}. */
    public static ModelPrice of(BillableItem item, double usd) {
        return new ModelPrice(Map.of(item, usd), Map.of(), 0, null);
    }

    /** Sets the price of {@code item}, in the item's unit. */
    public ModelPrice with(BillableItem item, double usd) {
        Map<BillableItem, Double> newItems = new HashMap<>(items);
        newItems.put(item, usd);
        return new ModelPrice(newItems, tiers, longContextAbove, longContext);
    }

    /** Sets the prices of cache reads, five-minute cache writes and one-hour cache writes. */
    public ModelPrice withCache(double read, double write, double oneHourWrite) {
        return with(BillableItem.CACHED_INPUT, read)
                .with(BillableItem.CACHE_WRITE, write)
                .with(BillableItem.CACHE_WRITE_1H, oneHourWrite);
    }

    /** Sets the price of a thousand web searches. */
    public ModelPrice withWebSearch(double usd) {
        return with(BillableItem.WEB_SEARCH, usd);
    }

    /**
     * Sets the multiplier of a tier: a service tier such as {@code priority} or {@code flex}, {@code fast} for the speed, {@code
     * regional} for the region, or an image's quality. The multipliers of a response's tiers combine.
     */
    public ModelPrice withTier(String tier, double multiplier) {
        Map<String, Double> newTiers = new HashMap<>(tiers);
        newTiers.put(tier.strip().toLowerCase(Locale.ROOT).replace('_', '-'), multiplier);
        return new ModelPrice(items, newTiers, longContextAbove, longContext);
    }

    /** Sets the price of all tokens of a request that has more than {@code inputTokens} of input. */
    public ModelPrice above(long inputTokens, ModelPrice price) {
        return new ModelPrice(items, tiers, inputTokens, price);
    }
}
