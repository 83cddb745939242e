package dev.agentquota.llm.internal.price;

import static dev.agentquota.llm.BillableItem.AUDIO_INPUT;
import static dev.agentquota.llm.BillableItem.AUDIO_MINUTE;
import static dev.agentquota.llm.BillableItem.AUDIO_OUTPUT;
import static dev.agentquota.llm.BillableItem.CACHED_INPUT;
import static dev.agentquota.llm.BillableItem.CACHE_WRITE;
import static dev.agentquota.llm.BillableItem.CACHE_WRITE_1H;
import static dev.agentquota.llm.BillableItem.CHARACTERS;
import static dev.agentquota.llm.BillableItem.IMAGE;
import static dev.agentquota.llm.BillableItem.IMAGE_INPUT;
import static dev.agentquota.llm.BillableItem.IMAGE_OUTPUT;
import static dev.agentquota.llm.BillableItem.INPUT;
import static dev.agentquota.llm.BillableItem.OUTPUT;
import static dev.agentquota.llm.BillableItem.REQUEST;
import static dev.agentquota.llm.BillableItem.VIDEO_OUTPUT;
import static dev.agentquota.llm.BillableItem.WEB_SEARCH;
import static java.util.Objects.requireNonNullElse;

import dev.agentquota.llm.BillableItem;
import dev.agentquota.llm.ModelPrice;
import dev.agentquota.llm.internal.wire.BillableUsage;
import dev.agentquota.llm.internal.wire.ModelOperation;
import dev.agentquota.llm.internal.wire.PriceTiers;
import java.util.HashMap;
import java.util.Map;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/** The resolved prices of one model at one host, with all defaults applied. Immutable. */
public final class PriceList {
    /** The tokens of a high-quality square image. */
    private static final double TOKENS_PER_IMAGE = 4160;

    // Derived from OpenAI's per-minute estimates for its token-priced speech and transcription models.
    private static final double AUDIO_TOKENS_PER_CHARACTER = 1.4;
    private static final double AUDIO_TOKENS_PER_SECOND = 1000.0 / 60;

    private static final double TEXT_TOKENS_PER_CHARACTER = 0.25;

    static final PriceList FREE = new PriceList(ModelPrice.of(0, 0), Map.of(), false);

    final ModelPrice price;

    /** The tiers that have prices of their own. The others multiply the standard prices. */
    private final Map<String, PriceList> tierLists = new HashMap<>();

    private final @Nullable PriceList longContext;

    /** The usd for one token, image, character, second or call, by item index. */
    private final double[] unitPrices = new double[BillableItem.values().length];

    /** Whether media is billed by its quantity even if the response reports tokens. */
    private final boolean billsMediaByQuantity;

    PriceList(ModelPrice price, Map<String, ModelPrice> tierPrices, boolean billsImagesByCount) {
        this.price = price;
        tierPrices.forEach(
                (tier, tierPrice) -> tierLists.put(tier, new PriceList(tierPrice, Map.of(), billsImagesByCount)));
        ModelPrice longPrice = price.longContext();
        longContext = longPrice == null
                ? null
                : new PriceList(withDefaults(longPrice, getNonTextItems(price)), Map.of(), billsImagesByCount);
        billsMediaByQuantity = billsImagesByCount || !isSet(INPUT) || isSet(CHARACTERS) || isSet(AUDIO_MINUTE);
        for (BillableItem item : BillableItem.values()) {
            Double listed = price.items().get(item);
            unitPrices[BillableUsage.indexOf(item)] =
                    listed != null ? listed / getPricedQuantity(item) : computeDefault(item);
        }
    }

    /** Returns the price list that charges {@code usd} for each request and nothing else. */
    static PriceList ofFixedCost(double usd) {
        return new PriceList(ModelPrice.of(0, 0).with(REQUEST, usd * getPricedQuantity(REQUEST)), Map.of(), false);
    }

    private static double getPricedQuantity(BillableItem item) {
        return switch (item) {
            case IMAGE, CONTAINER -> 1;
            case AUDIO_MINUTE -> 60;
            case WEB_SEARCH, FILE_SEARCH, REQUEST -> 1e3;
            default -> 1e6;
        };
    }

    /** Each default depends only on items that are declared before {@code item}. */
    private double computeDefault(BillableItem item) {
        return switch (item) {
            case CACHED_INPUT, CACHE_WRITE, AUDIO_INPUT, IMAGE_INPUT, VIDEO_INPUT -> getUnitPrice(INPUT);
            case CACHE_WRITE_1H -> getUnitPrice(CACHE_WRITE);
            case CACHED_AUDIO_INPUT -> getUnitPrice(isSet(CACHED_INPUT) ? CACHED_INPUT : AUDIO_INPUT);
            case CACHED_IMAGE_INPUT -> getUnitPrice(isSet(CACHED_INPUT) ? CACHED_INPUT : IMAGE_INPUT);
            case AUDIO_OUTPUT, IMAGE_OUTPUT, VIDEO_OUTPUT -> getUnitPrice(OUTPUT);
            case IMAGE -> TOKENS_PER_IMAGE * getUnitPrice(IMAGE_OUTPUT);
            case CHARACTERS ->
                TEXT_TOKENS_PER_CHARACTER * getUnitPrice(INPUT)
                        + AUDIO_TOKENS_PER_CHARACTER * getUnitPrice(AUDIO_OUTPUT);
            case AUDIO_MINUTE -> AUDIO_TOKENS_PER_SECOND * getUnitPrice(AUDIO_INPUT);
            case INPUT, OUTPUT, WEB_SEARCH, FILE_SEARCH, CONTAINER, REQUEST -> 0;
        };
    }

    double getUnitPrice(BillableItem item) {
        return unitPrices[BillableUsage.indexOf(item)];
    }

    /** Returns whether {@code item} has a price of its own, as opposed to a default. */
    public boolean isSet(BillableItem item) {
        return price.items().containsKey(item);
    }

    /** Returns whether a request of {@code operation} can be priced. */
    boolean canPrice(ModelOperation operation) {
        return isSet(operation.getPrimaryItem()) || isSet(INPUT);
    }

    /** Returns the cost of {@code usage} in usd. */
    public double computeCost(BillableUsage usage, PriceTiers tiers) {
        PriceList selected = null;
        double multiplier = 1;
        for (String tier : tiers.getNames()) {
            if (selected == null && tierLists.containsKey(tier)) {
                selected = tierLists.get(tier);
            } else {
                multiplier *= price.tiers().getOrDefault(tier, 1.0);
            }
        }
        PriceList list = requireNonNullElse(selected, this);
        long inputTokens = usage.getTotalInput();
        while (list.longContext != null && inputTokens > list.price.longContextAbove()) {
            list = list.longContext;
        }
        // Media and its tokens are two measures of the same work.
        double modelCost = usage.hasMedia() && (billsMediaByQuantity || inputTokens + usage.getTotalOutput() == 0)
                ? usage.computeCost(list.unitPrices, IMAGE, AUDIO_MINUTE)
                : usage.computeCost(list.unitPrices, INPUT, VIDEO_OUTPUT);
        return modelCost * multiplier + usage.computeCost(list.unitPrices, WEB_SEARCH, REQUEST);
    }

    /** Returns {@code price} with each of {@code defaults} that it does not set. */
    static ModelPrice withDefaults(ModelPrice price, Map<BillableItem, Double> defaults) {
        Map<BillableItem, Double> items = new HashMap<>(defaults);
        items.putAll(price.items());
        return new ModelPrice(items, price.tiers(), price.longContextAbove(), price.longContext());
    }

    /** Returns the prices of everything but text tokens. */
    static Map<BillableItem, Double> getNonTextItems(ModelPrice price) {
        Map<BillableItem, Double> items = new HashMap<>(price.items());
        items.keySet().removeAll(Set.of(INPUT, CACHED_INPUT, CACHE_WRITE, CACHE_WRITE_1H, OUTPUT));
        return items;
    }
}
