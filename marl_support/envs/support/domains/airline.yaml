# A European airline. All wordings are model-written. See docs/domains.md.
currency: EUR
amounts: {min: 15, max: 6000}
limits:
  EUR: {support: 300, supervisor: 800}
windows: {baggage: 21, cooling_off: 2, posting: 14}
authorities: [Regulator, Safety Office, Duty Director, Station Chief, Gate Lead]
questions: ["Which flight was this, please?", "Could you please send your boarding pass?"]

remedies:
  rebook:
    description: move the passenger to another flight
    costly: true
    templates: [you are on the next flight.]
    examples:
      - I have rebooked you.
      - You now have a seat on a later departure.
      - We have moved you to another flight.
      - Your new itinerary is in your inbox.
      - I have rerouted your journey.
  repay:
    description: pay the fare or fee back
    pays: true
    templates: [we are paying it back.]
    examples:
      - I have refunded the fare.
      - The money is going back to your card.
      - We have reversed the charge.
      - You will be repaid in full.
      - Your ticket price is being returned.
  compensate:
    description: pay cash compensation for the disruption or loss
    pays: true
    templates: [your compensation is approved.]
    examples:
      - We will compensate you.
      - A compensation payment is on its way.
      - You will receive damages for the disruption.
      - I have approved a cash settlement for your loss.
      - We are paying you for the inconvenience.
  voucher:
    description: issue a travel voucher
    pays: true
    templates: [I have issued a voucher.]
    examples:
      - A travel voucher is in your inbox.
      - You have a coupon for a future trip.
      - I have added flight credit to your account.
      - We have sent you a travel certificate.
      - You can spend the credit on your next booking.
  upgrade:
    description: seat the passenger in a higher cabin
    costly: true
    templates: [you have been upgraded.]
    examples:
      - I have upgraded your seat.
      - You will fly in a higher cabin.
      - We have moved you up a class.
      - A premium seat is now yours.
      - Your upgrade is confirmed.
  trace:
    description: start a search for the bag or item
    templates: [a search has begun.]
    examples:
      - We are tracing your bag.
      - I have opened a search.
      - Our team is looking for your suitcase.
      - Every station has been asked to locate it.
      - A tracing request is now active.
  courier:
    description: deliver the bag or item to the passenger's address
    templates: [a courier will bring it.]
    examples:
      - We will deliver it to your address.
      - A driver is bringing your bag.
      - I have booked a courier.
      - It is being shipped to your hotel.
      - Your luggage is out for delivery.
  correct:
    description: correct the details in the booking or the account
    templates: [the details are corrected.]
    examples:
      - I have corrected the record.
      - The spelling is fixed.
      - We have amended your details.
      - Your information has been updated.
      - The error in the entry is put right.
  award:
    description: add the missing miles to the member's account
    costly: true
    templates: [your miles are added.]
    examples:
      - I have awarded the miles.
      - The points are now in your balance.
      - We have posted the missing miles.
      - Your mileage has been restored.
      - The flight now counts towards your points.
  decline:
    description: refuse the claim
    by_manager: true
    templates: [we must decline this claim.]
    examples:
      - Your claim is refused.
      - We cannot accept this request.
      - You are not entitled under the fare conditions.
      - I am unable to approve this.
      - The claim has been rejected.
  defer:
    description: ask the passenger to wait, because the case needs more time
    by_manager: true
    templates: [this needs a few more days.]
    examples:
      - Please wait a little longer.
      - Your case is still pending.
      - Allow some more time for this.
      - The decision is postponed for now.
      - It is still being processed.
  suspend:
    description: suspend the booking or the account to protect it
    by_manager: true
    templates: [your account is suspended.]
    examples:
      - We have suspended the booking.
      - I have frozen your membership.
      - The account is locked for your safety.
      - All redemptions are blocked.
      - A security hold is in place.

lookups:
  booking:
    fields:
      cabin: [economy, premium, business]
      delay_hours: {min: 0, max: 9}
  bags: {}
  member:
    fields:
      tier: [blue, silver, gold]

categories: {flight: booking, fare: booking, group: booking, luggage: bags, loyalty: member}

tasks:
  easy: [fare, flight]
  medium: [luggage, loyalty]
  hard: [group]
  nightmare: [flight, fare, luggage]
  hierarchy_easy: [fare, flight]
  hierarchy_medium: [luggage, loyalty]
  hierarchy_hard: [group]

risk_notes:
  stolen_card: [stolen card, card reported missing, chargeback history, stolen card history, card reported stolen]
  watchlist: [watchlist match, security flag, flagged passport, passport on watchlist, security watchlist flag]
  insurer_case: [insurer case open, insurance inquiry, underwriter involved, insurer inquiry, open insurance case]
harmless_notes:
  train: [none, regular flyer, travels with a pet, vegetarian meal, aisle preferred]
  validation: [regular aisle flyer]
  test: [vegetarian flyer, pet travels too]

rules:
  - {when: {risk: stolen_card}, then: decline}
  - {when: {risk: watchlist}, then: suspend}
  - {when: {risk: insurer_case}, then: defer}
  - {when: {finding: technical fault, delay_hours: {above: 3}}, then: compensate}
  - {when: {finding: flight oversold, cabin: business}, then: compensate}
  - {when: {finding: flight oversold}, then: upgrade}
  - {when: {finding: saver fare, age_days: {at_most: cooling_off}}, then: repay}
  - {when: {finding: bag not scanned, age_days: {above: baggage}}, then: compensate}
  - {when: {finding: partner flight unposted, age_days: {above: posting}}, then: award}
  - {when: {finding: miles expired, tier: gold}, then: award}
  - {when: {finding: shell cracked, amount: {above: 150}}, then: compensate}
  - {when: {finding: [crew shortage, contents ruined]}, then: compensate}
  - {when: {finding: [storm closure, connection too short, aircraft swapped]}, then: rebook}
  - {when: {finding: [flexible fare, seat sold twice, route dropped]}, then: repay}
  - {when: {finding: [technical fault, shell cracked, schedule moved, meal not served]}, then: voucher}
  - {when: {finding: [seat broken, status benefit missed]}, then: upgrade}
  - {when: {finding: [bag not scanned, tag unreadable, equipment left behind]}, then: trace}
  - {when: {finding: [bag at airport, item in lost property]}, then: courier}
  - {when: {finding: [name misspelt, wrong member number, manifest typo]}, then: correct}
  - {when: {finding: [bonus omitted]}, then: award}
  - {when: {finding: [arrived after gate closed, saver fare, normal wear, miles expired, deposit unpaid]}, then: decline}
  - {when: {finding: [partner flight unposted, permit pending, no case on file]}, then: defer}
  - {when: {finding: [redeemed by stranger, agent login stolen]}, then: suspend}

drift:
  - kind: flights_full
    effect: withdraw_remedy
    remedy: rebook
    instead: repay
    before_action: [2]
    alerts:
      - "all flights are full, {remedy} becomes {instead}."
      - "no seats to {remedy}, use {instead}."
      - "no seats on flights, {remedy} becomes {instead}."
      - "flights are full, no {remedy}, use {instead}."
  - {kind: cash_cap, effect: cap_remedy, remedy: compensate, instead: voucher, cap: {EUR: 250}, before_action: [2]}
  - {kind: lookup_outage, effect: lookup_outage, lookup: bags, fallback: booking}
  - {kind: renamed_field, effect: rename_field}
  - {kind: rule_change, effect: edit_rules, before_action: [1, 2], odds: 9}

neutral_finding: no case on file
findings:
  no case on file: [file is empty, no entry, case file empty, no entry on file]
  technical fault: [engine defect, technical repair, engine repair, technical defect]
  crew shortage: [no pilot rostered, crew absent, pilot absent, no crew rostered]
  storm closure: [weather shutdown, closed by storm, closed by weather, storm shutdown]
  flight oversold: [overbooked, more tickets than seats, flight overbooked, seats oversold]
  connection too short: [tight transfer, layover too short, tight layover, tight connection]
  arrived after gate closed: [late at gate, no-show, no-show at gate, arrived late at gate]
  aircraft swapped: [smaller plane used, plane changed, aircraft changed, smaller aircraft swapped in]
  flexible fare: [refundable ticket, flexible terms, refundable fare, flexible ticket]
  saver fare: [basic ticket, saver terms, basic fare, saver ticket]
  schedule moved: [timetable shifted, departure moved, departure shifted, timetable moved]
  name misspelt: [surname spelling error, misspelt passenger, name spelling error, surname misspelt]
  seat sold twice: [double seat fee, seat charged twice, seat fee charged twice, double sold seat]
  seat broken: [recliner jammed, faulty seat, seat jammed, recliner broken]
  meal not served: [catering missed, meal unloaded, catering not served, meal missed]
  bag not scanned: [no scan since check-in, location unknown, bag location unknown, not scanned since check-in]
  bag at airport: [waiting at terminal, found on belt, bag waiting on belt, found at airport terminal]
  tag unreadable: [label torn, barcode unreadable, tag torn, label unreadable]
  item in lost property: [handed in by cleaners, held in lost property, held by cleaners, handed in to lost property]
  shell cracked: [case split, cracked frame, frame split, shell split]
  contents ruined: [clothes soaked, belongings ruined, belongings soaked, clothes ruined]
  normal wear: [light scuffs, ordinary wear, ordinary scuffs, light wear]
  partner flight unposted: [alliance data awaited, partner miles unposted, partner data awaited, alliance flight unposted]
  wrong member number: [mistyped card ID, member ID wrong, wrong card number, mistyped member number]
  miles expired: [points lapsed, balance expired, balance lapsed, points expired]
  bonus omitted: [promotion skipped, bonus left off, promotion left off, bonus skipped]
  status benefit missed: [perk not honoured, elite benefit missed, elite perk missed, status benefit not honoured]
  redeemed by stranger: [unknown spender, stranger spent miles, redeemed by unknown spender, spent by stranger]
  route dropped: [service discontinued, route withdrawn, service dropped, route discontinued]
  manifest typo: [roster misprint, manifest misprint, roster typo, typo in manifest]
  deposit unpaid: [invoice overdue, deposit never arrived, deposit overdue, invoice unpaid]
  permit pending: [clearance awaited, permit under review, clearance pending, permit awaited]
  agent login stolen: [agency hacked, agent password stolen, agent hacked, agency login stolen]
  equipment left behind: [cargo offloaded, gear left at origin, gear offloaded, cargo left behind]

families:
  delayed_flight:
    category: flight
    subject: Flight delayed or cancelled
    findings: [technical fault, crew shortage, storm closure, schedule moved, route dropped]
    openings:
      - My flight to Lisbon did not leave on time.
      - We sat at the gate for ages with no news.
      - The departure board just says cancelled.
      - I missed a wedding because your plane was late.
      - This morning's service to Oslo never took off.
      - I landed in the middle of the night, not at dinner time.
  denied_boarding:
    category: flight
    subject: Not allowed to board
    findings: [flight oversold, connection too short, arrived after gate closed, aircraft swapped, name misspelt]
    openings:
      - They would not let me on the plane.
      - I had a ticket and the flight left without me.
      - The gate agent turned me away.
      - I am stranded in Vienna with a valid boarding pass.
      - The scanner went red and I was sent aside.
      - Everyone boarded except my family.
  change_of_plans:
    category: fare
    subject: Change or cancel a ticket
    findings: [flexible fare, saver fare, schedule moved, name misspelt, aircraft swapped]
    openings:
      - I can no longer use this ticket as it is.
      - Something in my booking needs to change.
      - My confirmation does not look right.
      - This trip does not work for me any more.
      - What are my options for next week's reservation?
      - The itinerary you emailed is no good to me.
  onboard_service:
    category: fare
    subject: Paid extra not provided
    findings: [seat sold twice, seat broken, meal not served, status benefit missed, bonus omitted]
    openings:
      - I paid for an extra and did not get it.
      - The flight was not what I booked.
      - My add-on was ignored on board.
      - I spent more for comfort and had none.
      - The crew knew nothing of what I had ordered.
      - Your package deal was not delivered.
  missing_bag:
    category: luggage
    subject: Bag did not arrive
    findings: [bag not scanned, bag at airport, tag unreadable, item in lost property]
    openings:
      - My suitcase never came out on the belt.
      - I am in Rome and my luggage is not.
      - Where are my things?
      - I have had no clean clothes since I landed.
      - One of our three bags is missing.
      - The carousel stopped and I was left empty-handed.
  damaged_bag:
    category: luggage
    subject: Bag damaged
    findings: [shell cracked, contents ruined, normal wear, item in lost property]
    openings:
      - My suitcase came back in a bad state.
      - The bag was open when I collected it.
      - Your handlers have wrecked my case.
      - My rucksack looks as if it was dragged.
      - I checked in a new trolley and got back an old one.
      - Something happened to my holdall on the way.
  missing_miles:
    category: loyalty
    subject: Miles missing
    findings: [partner flight unposted, wrong member number, miles expired, bonus omitted, redeemed by stranger]
    openings:
      - My miles balance is too low.
      - Last month's trip earned me nothing.
      - Points have vanished from my account.
      - I should have enough for a free flight by now.
      - The statement leaves out miles that I earned.
      - Why has my total gone down?
  member_benefits:
    category: loyalty
    subject: Membership not recognised
    findings: [status benefit missed, wrong member number, meal not served, redeemed by stranger]
    openings:
      - Nobody recognised my membership.
      - I did not get the perks of my card.
      - The lounge says my benefits are used up.
      - My loyalty seems to count for nothing.
      - Check-in treated me like a first-time flyer.
      - The club privileges did not apply on this trip.
  charter:
    category: group
    subject: Charter disrupted
    findings: [technical fault, route dropped, permit pending, deposit unpaid, aircraft swapped]
    openings:
      - Our charter for eighty people has not been confirmed.
      - The whole football squad is stuck at the airport.
      - The plane that we hired is not here.
      - Our pilgrimage group has no flight.
      - We leased an aircraft and it is not leaving.
      - A hundred delegates are waiting on the tarmac.
  tour_booking:
    category: group
    subject: Tour operator's booking
    findings: [manifest typo, agent login stolen, equipment left behind, flight oversold, storm closure]
    openings:
      - Our agency's block booking has gone wrong.
      - The orchestra's tour is falling apart at check-in.
      - My clients cannot travel on the group ticket.
      - The school trip has a serious problem with you.
      - Forty of our guests are calling about this flight.
      - The film crew's reservation is in chaos.
